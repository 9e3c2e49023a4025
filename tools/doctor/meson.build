# Apart, so that tests can give it facts of their own.
doctor_judge = declare_dependency(
  link_with: static_library('doctor_judge', 'judge_host.c', 'judge_peer.c', 'report.c',
    dependencies: [tools, base, wire, jansson]),
  dependencies: [tools, base, wire, jansson])

doctor_sources = files('call.c', 'commands.c', 'consult.c', 'host.c', 'note.c', 'peer.c',
  'rehearse.c', 'system.c')
# It finds addresses, opens devices and dials with the daemon's own code, so the two cannot differ.
doctor_dependencies = [doctor_judge, config, tcp, rdma]
