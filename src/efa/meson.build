efa_library = static_library('efalnd',
  'address.c', 'channel.c', 'fault.c', 'handshake.c', 'key.c', 'locate.c', 'manager.c',
  'ni.c', 'peer.c', 'port.c', 'receive.c', 'send.c', 'transfer.c',
  c_args: whole_program_args,
  dependencies: [lnet, verbs])
efa = declare_dependency(link_with: efa_library, dependencies: [lnet, verbs])
