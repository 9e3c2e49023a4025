test('fault', executable('fault_test', 'point_test.c', 'rule_test.c', 'support.c',
  '../clients/users.c',
  objects: system_test.extract_objects('client.c', 'raw.c'),
  include_directories: source_include,
  dependencies: test_support),
  depends: test_programs,
  timeout: 600)
