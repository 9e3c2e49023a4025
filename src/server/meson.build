server_library = static_library('server',
  'backlog.c', 'closer.c', 'command.c', 'dmabuf.c', 'event.c', 'identity.c', 'listener.c', 'memory.c',
  'packet.c', 'quota.c', 'request.c', 'reserve.c', 'server.c', 'session.c', 'transfer.c', 'user.c',
  'control/client_show.c', 'control/dispatch.c', 'control/list.c', 'control/op_show.c',
  'control/region_ref.c', 'control/scheduler.c',
  c_args: whole_program_args,
  dependencies: [config, lnet, jansson])
server = declare_dependency(link_with: server_library, dependencies: [config, lnet, jansson])
