watch_sources = files('commands.c', 'show.c')
watch_dependencies = []
