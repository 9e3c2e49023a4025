bench_sources = files('bench.c', 'server.c')
