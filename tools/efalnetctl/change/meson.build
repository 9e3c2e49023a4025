change_sources = files('commands.c', 'entries.c', 'files.c')
change_dependencies = [config, libresolv]
