lnet_library = static_library('lnet',
  'core/lnd_peer.c', 'core/ni.c', 'core/ni_remove.c', 'core/node.c',
  'diag/delay.c', 'diag/fault.c', 'diag/stats.c', 'diag/trace.c',
  'match/exhausted.c', 'match/lazy.c', 'match/lazy_offer.c', 'match/lazy_slab.c', 'match/me.c',
  'match/on_demand.c', 'match/overflow.c', 'match/portal.c',
  'mem/buffer.c', 'mem/region.c', 'mem/slab.c',
  'msg/credit.c', 'msg/full_portal.c', 'msg/message.c', 'msg/operation.c', 'msg/outgoing.c',
  'msg/receive.c', 'msg/respond.c', 'msg/send.c', 'msg/send_control.c', 'msg/throttle.c',
  'peer/discovery.c', 'peer/health.c', 'peer/ni_health.c', 'peer/path.c', 'peer/peer.c', 'peer/pinger.c',
  'peer/publish.c', 'peer/quota.c', 'peer/report.c', 'peer/route.c', 'peer/select.c', 'peer/udsp.c',
  'router/buffers.c', 'router/forward.c', 'router/router.c',
  c_args: whole_program_args,
  dependencies: [base, wire])
lnet = declare_dependency(link_with: lnet_library, dependencies: [base, wire])
