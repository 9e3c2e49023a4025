test('o2ib', executable('o2ib_test',
  'credit_test.c', 'handshake_test.c', 'pair_test.c', 'peer.c', 'support.c', 'transfer_test.c',
  link_args: '-Wl,--wrap=o2ib_accept_request',
  dependencies: lnd_reports),
  timeout: 300)
