rdma_resource_wraps = '-Wl,--wrap=' + ',--wrap='.join([
  'malloc', 'calloc', 'aligned_alloc', 'reallocarray', 'mmap64', 'munmap',
  'socket', 'epoll_create1', 'eventfd', 'timerfd_create',
])

test('rdma', executable('rdma_test',
  'cost_test.c', 'device_test.c', 'memory_test.c', 'queue_test.c', 'requester_test.c',
  'resources.c', 'responder_test.c', 'silence_test.c', 'support.c', 'threads_test.c',
  'soft/rc_calls_test.c', 'soft/rc_model.c', 'soft/rc_wire_test.c',
  link_args: [rdma_resource_wraps, '-Wl,--wrap=sendmsg,--wrap=recvmsg'],
  dependencies: [rdma, criterion]),
  timeout: 180)

test('rc', executable('rc_test',
  'rc/connection_test.c', 'rc/failure_test.c', 'rc/grant_test.c', 'rc/soft_test.c', 'rc/support.c',
  'rc/threads_test.c', 'resources.c',
  link_args: [rdma_resource_wraps, '-Wl,--wrap=rdma_create_event_channel,--wrap=rdma_connect'],
  dependencies: [rdma, criterion]),
  timeout: 180)
