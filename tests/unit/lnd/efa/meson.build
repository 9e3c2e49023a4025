test('efa', executable('efa_test',
  'crowd_test.c', 'failure_test.c', 'handshake_test.c', 'peer.c', 'rule_test.c', 'support.c',
  'transfer_test.c',
  c_args: '-DFRAMES_PATH="@0@"'.format(meson.current_source_dir() / '../../wire/efa-frames.txt'),
  link_args: '-Wl,--wrap=lnd_peer_report_failure,--wrap=lnd_peer_established,--wrap=lnet_pinger_ask,' +
             '--wrap=verbs_qp_is_broken,--wrap=verbs_mr_register,' +
             '--wrap=verbs_ah_acquire,--wrap=verbs_ah_release,--wrap=log_from',
  dependencies: [efa, tcp, criterion]),
  timeout: 300)
