control_uses = [server, config, libresolv, libsystemd]
control_library = static_library('control',
  'cluster.c', 'commands.c', 'discover.c', 'health.c', 'ni_change.c', 'ni_manager.c',
  'placement.c', 'reading.c', 'recent.c', 'state_file.c',
  'running.c', 'service.c', 'trace.c', 'fault/commands.c', 'fault/describe.c', 'show/commands.c',
  'show/config.c', 'show/connections.c', 'show/listing.c',
  'show/node.c', 'show/paths.c', 'show/peers.c', 'show/process.c',
  'show/routing.c', 'show/rules.c', 'show/status.c', 'show/traffic.c', 'show/view.c',
  c_args: whole_program_args,
  dependencies: control_uses)
control = declare_dependency(link_with: control_library, dependencies: control_uses)
