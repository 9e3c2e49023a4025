test('lnet', executable('lnet_test',
  'credit_test.c', 'lazy_test.c', 'match_test.c', 'operation_test.c', 'peer_test.c', 'rail_test.c',
  'router_test.c', 'send_test.c', 'slab_test.c', 'support.c',
  'demand_test.c', 'fault_test.c', 'ni_test.c', 'stats_test.c', 'throttle_test.c', 'trace_test.c',
  'exhausted_test.c', 'full_portal_test.c', 'region_test.c',
  'router_buffer_test.c', 'router_support.c', 'router_switch_test.c',
  dependencies: [lnd_reports]),
  timeout: 120)

test('lnet-peer', executable('lnet_peer_test',
  'discovery_test.c', 'health_test.c', 'hosts.c', 'peer_table_test.c', 'pinger_test.c',
  'route_test.c', 'support.c',
  dependencies: [stepped_node, unlimited_log]),
  timeout: 120)
