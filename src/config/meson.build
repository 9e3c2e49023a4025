config_library = static_library('config',
  'config.c', 'document.c', 'export.c', 'fault_rule.c', 'host.c', 'ip2nets.c', 'join.c',
  'modprobe.c', 'modules.c', 'nearest.c', 'nets.c', 'nid_range.c', 'peers.c', 'routes.c',
  'settings.c', 'statements.c', 'tunables.c', 'udsps.c', 'value.c',
  dependencies: [lnds, jansson, libyaml])
config = declare_dependency(link_with: config_library, dependencies: [lnds, jansson, libyaml])

# For the base64 in which a file travels from efalnetctl to the daemon.
libresolv = cc.find_library('resolv')
