tcp_library = static_library('tcp',
  'acceptor.c', 'answer.c', 'connection.c', 'dial.c', 'host.c', 'link.c', 'ni.c', 'port.c',
  'receive.c', 'send.c', 'set.c', 'socket.c', 'stream.c',
  c_args: whole_program_args,
  dependencies: [lnet, libnl])
tcp = declare_dependency(link_with: tcp_library, dependencies: [lnet, libnl])
