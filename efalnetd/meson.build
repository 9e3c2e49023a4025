efalnetd = executable('efalnetd',
  'daemon.c', 'interfaces.c', 'main.c', 'placement.c', 'recent.c',
  dependencies: [config, efa, tcp, server, libsystemd],
  install: true)
