observer = shared_module('observer', 'observer.c', dependencies: cc.find_library('dl'))

prefix = get_option('prefix')
compiler = cc.cmd_array()
if get_option('b_sanitize') != 'none'
  compiler += '-fsanitize=' + get_option('b_sanitize')
endif
system_paths = []
foreach name, value : {
  'OBSERVER': observer.full_path(),
  'SOURCE_ROOT': meson.project_source_root(),
  'BUILD_ROOT': meson.project_build_root(),
  'COMPILER': ' '.join(compiler),
  'PREFIX': prefix,
  'BINDIR': prefix / get_option('bindir'),
  'LIBDIR': prefix / get_option('libdir'),
  'INSTALLED_CONFIG': installed_config,
}
  system_paths += '-D@0@="@1@"'.format(name, value)
endforeach

system_programs = test_programs + observer
foreach name, example : examples
  system_programs += example
endforeach

system_test = executable('system_test',
  'cost_test.c', 'ctl_test.c', 'daemon_test.c', 'delivery_test.c', 'examples_test.c',
  'failure_test.c',
  'hostile_test.c', 'policy_test.c', 'protocol_test.c', 'selftest_test.c', 'transfer_test.c',
  objects: selftest_objects,
  c_args: system_paths,
  dependencies: [test_support, tools, wire])
# It takes longest, so it starts first.
test('system', system_test, depends: system_programs, priority: 1, timeout: 900)
test('system-full', system_test,
  args: ['--filter', '@(delivery/tcp_senders_that_flood_*|policy/long_replies_*)'],
  env: {'EFALNET_FULL_RUN': '1'}, depends: system_programs, suite: 'full', timeout: 900)

subdir('compat')
subdir('device')
subdir('network')
subdir('library')
subdir('o2ib')
subdir('change')
subdir('watch')
subdir('trace')
subdir('doctor')
subdir('lnd')
subdir('fault')
subdir('package')
subdir('soak')
