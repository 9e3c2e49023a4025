# Each of these has a FAKE() in loop.c, memory.c, rc.c or schedule.c.
sim_fakes = [
  'ev_loop_new', 'ev_loop_destroy', 'ev_set_userdata', 'ev_set_loop_release_cb', 'ev_async_start',
  'malloc', 'calloc', 'aligned_alloc', 'reallocarray', 'free', 'mmap64', 'munmap', 'pool_init',
  'pool_destroy', 'worker_call', 'worker_catch_up', 'rc_device_open', 'rc_device_close',
  'soft_rc_reg_mr', 'soft_rc_resolve',
]

sim_uses = [fake_kernel, fake_rcu, strict_mock_efa, unlimited_log, server]
sim_library = static_library('sim',
  'client.c', 'core.c', 'device.c', 'disruption.c', 'fabric.c', 'host.c', 'loop.c',
  'memory.c', 'rc.c', 'rings.c', 'routes.c', 'rules.c', 'scenario.c', 'schedule.c', 'tcp.c',
  'traffic.c',
  dependencies: sim_uses)
sim = declare_dependency(link_whole: sim_library,
  link_args: '-Wl,--wrap=' + ',--wrap='.join(sim_fakes), dependencies: sim_uses)

executable('simulate', 'simulate.c', dependencies: sim)
test('sim', executable('sim_test', 'sim_test.c',
  c_args: meson.is_cross_build() ? '-DEMULATED' : [],
  dependencies: [sim, criterion]),
  timeout: 300)
test('overload', executable('overload_test', 'overload_test.c', dependencies: stepped_node),
  timeout: 120)
