rpc_load = executable('rpc_load', 'rpc_load.c', dependencies: libefalnet)
library_test = executable('library_test',
  'file_test.c', 'import_test.c', 'large_test.c', 'restart_test.c', 'rpc_test.c',
  c_args: '-DRPC_LOAD="@0@"'.format(rpc_load.full_path()),
  link_with: network_support, dependencies: network_uses)
test('library', library_test,
  args: '--jobs=4', env: network_environment, depends: [test_programs, rpc_load], timeout: 600)

# A file of 6 GiB and a million calls. $EFALNET_SCALE is the percentage of those that it uses.
test('library-full', library_test,
  args: ['--jobs=1', '--filter', '*/at_scale_*'], env: full_environment,
  depends: [test_programs, rpc_load], suite: 'full', is_parallel: false, timeout: 1800)

# An interpreter cannot load a library that was built with a sanitizer.
if get_option('b_sanitize') == 'none'
  test('python', files('python_test.py'),
    args: [meson.project_source_root(), meson.project_build_root()],
    env: {'LD_LIBRARY_PATH': meson.project_build_root() / 'src/client'},
    depends: [test_programs, efalnet_library, examples['request']], timeout: 300)
endif
