test('verbs', executable('verbs_test',
  'queue_test.c', 'support.c',
  dependencies: [verbs, criterion]),
  timeout: 120)
