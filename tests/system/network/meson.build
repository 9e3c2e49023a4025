network_uses = [test_support, socklnd_peer]
network_support = static_library('network_support', 'flow.c', 'node.c', 'space.c',
  dependencies: network_uses)

# TSan would hold each of the many daemons for a second at its exit.
network_environment = environment()
network_environment.append('TSAN_OPTIONS', 'atexit_sleep_ms=0', separator: ':')

# These tests mostly wait, so more of them run at once than there are cores.
test('network', executable('network_test',
    'discovery_test.c', 'failover_test.c', 'interface_test.c', 'race_test.c', 'restart_test.c',
    'selection_test.c',
    c_args: [
      '-DFULL_RUN=0',
      '-DSTATE_V1_PATH="@0@"'.format(meson.current_source_dir() / 'peers-v1.json'),
    ],
    link_with: network_support, dependencies: network_uses),
  args: '--jobs=4', env: network_environment, depends: test_programs, timeout: 600)

# 500 rounds of each race, and the 2 s in which traffic must have left a rail that is cut.
test('network-full', executable('network_full_test', 'failover_test.c', 'race_test.c',
    c_args: '-DFULL_RUN=1', link_with: network_support, dependencies: network_uses),
  args: '--jobs=1', env: network_environment, depends: test_programs,
  suite: 'full', is_parallel: false, timeout: 1800)
