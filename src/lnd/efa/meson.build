efa_library = static_library('efa_lnd',
  'ah.c', 'channel.c', 'fault.c', 'handshake.c', 'manager.c', 'memory.c', 'ni.c', 'peer.c',
  'queue.c', 'receive.c', 'resolve.c', 'send.c', 'transfer.c',
  c_args: whole_program_args,
  dependencies: [lnet, rdma])
efa = declare_dependency(link_with: efa_library, dependencies: [lnet, rdma])
