server_fault_sources = files('commands.c', 'describe.c')
