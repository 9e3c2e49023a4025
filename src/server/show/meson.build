show_sources = files('commands.c', 'connections.c', 'node.c', 'paths.c', 'peers.c', 'rules.c',
  'status.c', 'traffic.c', 'view.c')
