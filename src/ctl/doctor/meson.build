doctor_judge_sources = files('judge_host.c', 'judge_peer.c', 'report.c')
doctor_sources = files('call.c', 'commands.c', 'host.c', 'peer.c', 'system.c') \
  + doctor_judge_sources + memlock_source
# It finds addresses, opens devices and dials with the daemon's own code, so the two cannot differ.
doctor_dependencies = [config, tcp, verbs]
