tcp_library = static_library('tcp_lnd',
  'acceptor.c', 'config.c', 'connect.c', 'connection.c', 'doctor.c',
  'frame.c', 'ni.c', 'passive.c', 'peer.c', 'queue.c',
  'receive.c', 'send.c', 'set.c', 'socket.c', 'stream.c',
  c_args: whole_program_args,
  dependencies: lnd_common)
tcp = declare_dependency(link_with: tcp_library, dependencies: lnd_common)
