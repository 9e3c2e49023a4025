doctor_tests = files(
  'check_test.c', 'facts_test.c', 'o2ib_test.c', 'peer_test.c', 'route_test.c', 'support.c')
doctor_test_programs = test_programs
doctor_test_paths = []
if is_variable('model_preload')
  doctor_tests += files('device_test.c')
  doctor_test_programs += model_preload
  doctor_test_paths += '-DEFA_MODEL_LIBRARY="@0@"'.format(model_preload.full_path())
endif

test('doctor', executable('doctor_test', doctor_tests,
  c_args: doctor_test_paths,
  dependencies: [test_support, doctor_checks]),
  depends: doctor_test_programs,
  timeout: 300)

cluster_test = executable('cluster_test',
  'broken_test.c', 'cluster.c', 'cluster_test.c', 'scale_test.c', 'support.c', 'tools_test.c',
  objects: selftest_objects,
  dependencies: [test_support, socklnd_peer, tools, wire])
# These tests mostly wait, so more of them run at once than there are cores.
test('cluster', cluster_test,
  args: ['--jobs=8', '--filter', '!(broken/*)'], env: network_environment,
  depends: test_programs, timeout: 600)
test('broken', cluster_test,
  args: ['--jobs=4', '--filter', 'broken/*'], env: network_environment, depends: test_programs,
  suite: 'full', timeout: 600)
test('cluster-full', cluster_test,
  args: ['--filter', 'scale/*'], env: full_environment, depends: test_programs,
  suite: 'full', is_parallel: false, timeout: 600)
