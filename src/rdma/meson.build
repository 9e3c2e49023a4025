rdma_library = static_library('rdma',
  'ah.c', 'device.c', 'hardware.c', 'mr.c', 'qp.c', 'region.c', 'status.c', 'soft/device.c', 'soft/frame.c',
  'soft/provider.c', 'soft/qp.c', 'soft/requester.c', 'soft/responder.c', 'soft/stream.c',
  'rc/cm.c', 'rc/connection.c', 'rc/cq.c', 'rc/device.c', 'rc/grant.c', 'rc/hardware.c', 'rc/qp.c',
  'soft/rc/cm.c', 'soft/rc/cq.c', 'soft/rc/key.c', 'soft/rc/provider.c', 'soft/rc/qp.c',
  'soft/rc/socket.c',
  c_args: whole_program_args,
  dependencies: [base, libibverbs, libefa, librdmacm])
rdma = declare_dependency(link_with: rdma_library, dependencies: [base, libibverbs, libefa, librdmacm])
