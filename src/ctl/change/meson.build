change_sources = files('commands.c')
change_dependencies = []
