network_uses = [test_support, socklnd_peer]
network_support = static_library('network_support', 'flow.c', 'node.c', 'space.c',
  dependencies: network_uses)

# TSan would hold each of the many daemons for a second at its exit.
network_environment = environment()
network_environment.append('TSAN_OPTIONS', 'atexit_sleep_ms=0', separator: ':')

network_test = executable('network_test',
  'discovery_test.c', 'failover_test.c', 'host_test.c', 'interface_test.c', 'lnetctl_test.c',
  'race_test.c',
  'restart_test.c', 'router_test.c', 'selection_test.c',
  c_args: '-DSTATE_V1_PATH="@0@"'.format(meson.current_source_dir() / 'peers-v1.json'),
  link_with: network_support, dependencies: network_uses)

# These tests mostly wait, so more of them run at once than there are cores.
test('network', network_test,
  args: '--jobs=4', env: network_environment, depends: test_programs, timeout: 600)

full_environment = environment({'EFALNET_FULL_RUN': '1'})
full_environment.append('TSAN_OPTIONS', 'atexit_sleep_ms=0', separator: ':')
test('race-full', network_test, args: ['--jobs=4', '--filter', 'race/*'], env: full_environment,
  depends: test_programs, suite: 'full', timeout: 1800)
# Traffic must leave a rail that is cut within 2 s, so these run alone.
test('failover-full', network_test,
  args: ['--jobs=1', '--filter', 'failover/*'], env: full_environment,
  depends: test_programs, suite: 'full', is_parallel: false, timeout: 1800)
