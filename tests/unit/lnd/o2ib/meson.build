test('o2ib', executable('o2ib_test',
  'credit_test.c', 'deadline_test.c', 'fault_test.c', 'handshake_test.c', 'invariants.c',
  'pair_test.c', 'peer.c', 'show_test.c', 'support.c', 'transfer_test.c',
  link_args: '-Wl,--wrap=o2ib_accept_request,--wrap=rc_connect,--wrap=rc_write,' +
             '--wrap=verbs_mr_register',
  dependencies: lnd_reports),
  timeout: 300)
