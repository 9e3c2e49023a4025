memlock_source = files('memlock.c')
server_trace_sources = files('commands.c') + memlock_source
