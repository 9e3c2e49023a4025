test('rdma', executable('rdma_test',
  'cost_test.c', 'device_test.c', 'queue_test.c', 'requester_test.c', 'responder_test.c',
  'silence_test.c', 'support.c', 'threads_test.c',
  link_args: '-Wl,--wrap=sendmsg,--wrap=recvmsg,--wrap=malloc,--wrap=calloc',
  dependencies: [rdma, criterion]),
  timeout: 180)

test('rc', executable('rc_test',
  'rc/connection_test.c', 'rc/grant_test.c', 'rc/soft_test.c', 'rc/support.c',
  'rc/threads_test.c',
  dependencies: [rdma, criterion]),
  timeout: 180)
