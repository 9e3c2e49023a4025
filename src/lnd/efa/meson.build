efa_library = static_library('efa_lnd',
  'ah.c', 'channel.c', 'config.c', 'doctor.c', 'fault.c', 'frame.c', 'trace.c',
  'handshake.c', 'manager.c', 'memory.c', 'ni.c', 'peer.c',
  'queue.c', 'receive.c', 'resolve.c', 'send.c', 'transfer.c', 'window.c',
  c_args: whole_program_args,
  dependencies: [lnd_common, rdma])
efa = declare_dependency(link_with: efa_library, dependencies: [lnd_common, rdma])
