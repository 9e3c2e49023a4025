subdir('show')
subdir('trace')
server_library = static_library('server',
  'command.c', 'control.c', 'event.c', 'memory.c', 'request.c', 'server.c', 'session.c',
  show_sources, server_trace_sources,
  dependencies: [lnet, jansson])
server = declare_dependency(link_with: server_library, dependencies: [lnet, jansson])
