trace_sources = files('commands.c', 'decode.c', 'sink.c')
trace_dependencies = [libpcap]
