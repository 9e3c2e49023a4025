check_sources = files('bandwidth.c', 'command.c', 'diagnose.c', 'host_list.c', 'latency.c',
  'pings.c', 'print.c', 'rails.c', 'report.c', 'summary.c', 'targets.c')
