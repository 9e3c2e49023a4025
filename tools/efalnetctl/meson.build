histogram_source = files('histogram.c')
subdir('change')
subdir('fault')
subdir('trace')
subdir('watch')
efalnetctl_uses = [tools, libefalnet, wire, jansson, libyaml, change_dependencies,
  doctor_dependencies]

efalnetctl_options = []
foreach name, part : {
  'capture': [capture_sources, libpcap],
  'exporter': [exporter_sources, libmicrohttpd],
}
  if part[1].found()
    efalnetctl_options += declare_dependency(
      link_whole: static_library(name, part[0], dependencies: [efalnetctl_uses, part[1]]))
  endif
endforeach

efalnetctl = executable('efalnetctl',
  'input.c', 'listen.c', 'lnetctl.c', 'main.c', 'nid.c', 'options.c', 'output.c', 'output_file.c',
  'ping.c', 'progress.c', 'serve.c', 'session.c', 'stop.c', 'table.c', 'traffic.c', 'transfer.c',
  histogram_source, bench_sources, check_sources,
  change_sources, doctor_sources, fault_sources, selftest_sources, trace_sources, watch_sources,
  dependencies: [efalnetctl_uses, efalnetctl_options],
  # So that it finds its library under any prefix, with or without ldconfig.
  install_rpath: get_option('prefix') == '/usr' ? '' : get_option('prefix') / get_option('libdir'),
  install: true)
