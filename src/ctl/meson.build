histogram_source = files('histogram.c')
subdir('change')
subdir('doctor')
subdir('fault')
subdir('selftest')
subdir('trace')
subdir('watch')
efalnetctl = executable('efalnetctl',
  'bench.c', 'bench_server.c', 'input.c', 'listen.c', 'main.c', 'nid.c', 'options.c', 'output.c',
  'ping.c', 'serve.c', 'session.c', 'stop.c', 'table.c', 'traffic.c', 'transfer.c',
  histogram_source,
  change_sources, doctor_sources, fault_sources, selftest_sources, trace_sources, watch_sources,
  dependencies: [libefalnet, wire, jansson, libyaml, change_dependencies, doctor_dependencies,
    trace_dependencies, watch_dependencies],
  # So that it finds its library under any prefix, with or without ldconfig.
  install_rpath: get_option('prefix') == '/usr' ? '' : get_option('prefix') / get_option('libdir'),
  install: true)
