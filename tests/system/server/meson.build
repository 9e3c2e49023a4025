test('server', executable('server_test', 'hostile_test.c', 'policy_test.c',
  dependencies: test_support),
  depends: test_programs,
  timeout: 600)
