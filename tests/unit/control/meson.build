test('control', executable('control_test', 'path_test.c', 'service_test.c', '../lnet/support.c',
  dependencies: [control, stepped_node]),
  timeout: 120)
