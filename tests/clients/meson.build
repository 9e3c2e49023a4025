test('clients', executable('clients_test', 'hostile_test.c', 'policy_test.c', 'users.c',
  objects: system_test.extract_objects('client.c', 'raw.c'),
  include_directories: source_include,
  dependencies: test_support),
  depends: test_programs,
  timeout: 600)
