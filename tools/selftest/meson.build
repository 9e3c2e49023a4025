# These do no I/O, and are tested on their own too.
selftest_pure_sources = files('pattern.c', 'rules.c', 'wire.c')
selftest_sources = selftest_pure_sources + files(
  'buffers.c', 'call.c', 'client.c', 'command.c', 'console.c', 'endpoint.c', 'measure.c',
  'node.c', 'plan.c', 'results.c', 'rpc_server.c')
