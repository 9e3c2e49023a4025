fault_sources = files('commands.c')
