histogram_source = files('histogram.c')
subdir('selftest')
efalnetctl = executable('efalnetctl',
  'bench.c', 'bench_server.c', 'input.c', 'listen.c', 'main.c', 'options.c', 'output.c', 'ping.c',
  'serve.c', 'session.c', 'show.c', 'table.c', 'transfer.c', histogram_source, selftest_sources,
  dependencies: [libefalnet, wire, jansson, libyaml],
  # So that it finds its library under any prefix, with or without ldconfig.
  install_rpath: get_option('prefix') == '/usr' ? '' : get_option('prefix') / get_option('libdir'),
  install: true)
