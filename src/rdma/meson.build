rdma_library = static_library('rdma',
  'ah.c', 'device.c', 'hardware.c', 'mr.c', 'qp.c', 'region.c', 'status.c', 'soft/device.c', 'soft/frame.c',
  'soft/provider.c', 'soft/qp.c', 'soft/requester.c', 'soft/responder.c', 'soft/stream.c',
  c_args: whole_program_args,
  dependencies: [base, libibverbs, libefa])
rdma = declare_dependency(link_with: rdma_library, dependencies: [base, libibverbs, libefa])
