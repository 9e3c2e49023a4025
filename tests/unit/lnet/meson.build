test('lnet', executable('lnet_test',
  'credit_test.c', 'lazy_test.c', 'match_test.c', 'operation_test.c', 'peer_test.c', 'rail_test.c',
  'router_test.c', 'send_test.c', 'slab_test.c', 'support.c',
  dependencies: [stepped_node]),
  timeout: 120)
