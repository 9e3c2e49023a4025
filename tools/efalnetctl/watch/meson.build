watch_sources = files('commands.c', 'metrics.c', 'path.c', 'show.c', 'status.c',
  'top.c')
exporter_sources = files('exporter.c')
