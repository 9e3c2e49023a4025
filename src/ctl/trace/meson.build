trace_sources = files('commands.c')
trace_dependencies = []
