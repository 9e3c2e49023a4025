verbs_library = static_library('verbs',
  'address.c', 'device.c', 'hardware.c', 'key.c', 'queue.c', 'status.c',
  'soft/device.c', 'soft/frame.c', 'soft/provider.c', 'soft/qp.c', 'soft/requester.c',
  'soft/responder.c', 'soft/stream.c',
  c_args: whole_program_args,
  dependencies: [base, libibverbs, libefa])
verbs = declare_dependency(
  link_with: verbs_library,
  dependencies: [base, libibverbs, libefa])
