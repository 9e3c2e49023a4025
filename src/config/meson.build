config_library = static_library('config',
  'config.c', 'document.c', 'nets.c', 'peers.c', 'routes.c', 'udsps.c',
  dependencies: [base, wire, libyaml])
config = declare_dependency(link_with: config_library, dependencies: [base, wire, libyaml])
