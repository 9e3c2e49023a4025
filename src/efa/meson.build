efa_library = static_library('efalnd',
  'channel.c', 'fault.c', 'handle.c', 'handshake.c', 'key.c', 'locate.c', 'manager.c',
  'ni.c', 'peer.c', 'port.c', 'receive.c', 'send.c', 'transfer.c',
  c_args: whole_program_args,
  dependencies: [lnet, verbs])
efa = declare_dependency(link_with: efa_library, dependencies: [lnet, verbs])
