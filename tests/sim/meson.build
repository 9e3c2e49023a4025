# See plumbing.h.
sim_wraps = []
foreach name : [
  'ev_loop_new', 'ev_loop_destroy', 'ev_set_userdata', 'ev_set_loop_release_cb', 'ev_async_start',
  'log_allowed', 'log_from', 'worker_call',
  'worker_catch_up',
  'rcu_quiesce', 'rcu_after_grace', 'rcu_wait_for_callbacks', 'rcu_table_create',
  'rcu_table_destroy', 'rcu_table_add', 'rcu_table_remove', 'rcu_table_find', 'rcu_table_first',
  'rcu_table_next',
  'malloc', 'calloc', 'aligned_alloc', 'reallocarray', 'free', 'mmap64', 'munmap', 'pool_init',
  'pool_destroy',
]
  sim_wraps += '-Wl,--wrap=' + name
endforeach

sim_uses = [fake_kernel, strict_mock_efa, efa, tcp, lo, server]
sim_library = static_library('sim',
  'client.c', 'core.c', 'device.c', 'disruption.c', 'fabric.c', 'grace.c', 'host.c', 'loop.c',
  'memory.c', 'rings.c', 'routes.c', 'rules.c', 'scenario.c', 'schedule.c', 'tcp.c', 'traffic.c',
  dependencies: sim_uses)
sim = declare_dependency(link_whole: sim_library, link_args: sim_wraps, dependencies: sim_uses)

executable('simulate', 'simulate.c', dependencies: sim)
test('sim', executable('sim_test', 'sim_test.c', dependencies: [sim, criterion]), timeout: 300)
test('overload', executable('overload_test', 'overload_test.c', dependencies: stepped_node),
  timeout: 120)
