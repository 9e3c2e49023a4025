watch_sources = files('commands.c', 'exporter.c', 'metrics.c', 'path.c', 'show.c', 'status.c',
  'top.c')
watch_dependencies = [libmicrohttpd]
