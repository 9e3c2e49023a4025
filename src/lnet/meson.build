lnet_library = static_library('lnet',
  'census.c', 'credit.c', 'delay.c', 'discovery.c', 'entry.c', 'fault.c', 'health.c', 'lazy.c',
  'link.c', 'loopback.c', 'message.c', 'ni.c', 'node.c', 'operation.c', 'outgoing.c', 'path.c',
  'peer.c', 'pinger.c', 'portal.c', 'publish.c', 'receive.c', 'region.c', 'removal.c', 'report.c',
  'route.c', 'rule.c', 'select.c', 'send.c', 'tap.c',
  c_args: whole_program_args,
  dependencies: [base, wire])
lnet = declare_dependency(link_with: lnet_library, dependencies: [base, wire])
