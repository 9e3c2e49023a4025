trace_sources = files('commands.c', 'decode.c', 'sink.c')
capture_sources = files('capture.c')
