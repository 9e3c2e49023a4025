show_sources = files('commands.c', 'connections.c', 'node.c', 'peers.c')
