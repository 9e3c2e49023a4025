efalnetd = executable('efalnetd',
  'change.c', 'cluster.c', 'commands.c', 'daemon.c', 'discover.c', 'interfaces.c', 'main.c',
  'placement.c', 'recent.c', 'running.c', 'service.c',
  dependencies: [config, efa, tcp, server, libresolv, libsystemd],
  link_args: whole_program_link_args,
  install: true)
