change_sources = files('commands.c', 'entries.c', 'exec.c', 'files.c')
change_dependencies = [config, libresolv]
