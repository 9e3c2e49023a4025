bench_sources = files('bench.c', 'paths.c', 'server.c')
