server_library = static_library('server',
  'backlog.c', 'calls.c', 'client_show.c', 'closer.c', 'command.c', 'control.c', 'control_list.c', 'op_show.c', 'event.c',
  'dmabuf.c', 'identity.c', 'listener.c', 'memory.c', 'packet.c', 'quota.c', 'region_ref.c', 'request.c',
  'reserve.c', 'server.c',
  'session.c', 'transfer.c', 'user.c',
  c_args: whole_program_args,
  dependencies: [config, lnet, jansson])
server = declare_dependency(link_with: server_library, dependencies: [config, lnet, jansson])
