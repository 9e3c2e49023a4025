server_trace_sources = files('commands.c')
