o2ib_library = static_library('o2ib_lnd',
  'accept.c', 'config.c', 'connect.c', 'connection.c', 'doctor.c', 'fault.c', 'frame.c',
  'listener.c', 'memory.c', 'ni.c', 'peer.c', 'receive.c', 'send.c', 'trace.c', 'transfer.c',
  c_args: whole_program_args,
  dependencies: [lnd_common, rdma])
o2ib = declare_dependency(link_with: o2ib_library, dependencies: [lnd_common, rdma])
