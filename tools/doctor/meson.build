# Apart, so that tests can give it facts of their own.
doctor_checks = declare_dependency(
  link_with: static_library('doctor_checks', 'cause.c', 'check_host.c', 'check_peer.c', 
    'check_route.c', dependencies: [tools, lnds]),
  dependencies: [tools, lnds])

doctor_sources = files('call.c', 'commands.c', 'consult.c', 'host.c', 'note.c', 'peer.c',
  'dry_run.c', 'route.c')
# It finds addresses, opens devices and connects with the daemon's own code, so the two cannot differ.
doctor_dependencies = [doctor_checks, config]
