test('efa', executable('efa_test',
  'device_test.c', 'failure_test.c', 'flow_test.c', 'handshake_test.c', 'invariants.c',
  'limit_test.c', 'peer.c', 'rule_test.c', 'show_test.c', 'support.c', 'timing_test.c',
  'transfer_test.c', 'version_test.c',
  c_args: '-DFRAMES_PATH="@0@"'.format(meson.current_source_dir() / '../../wire/efa-frames.txt'),
  link_args: '-Wl,--wrap=lnet_pinger_ask,--wrap=reallocarray,' +
             '--wrap=verbs_qp_is_broken,--wrap=verbs_mr_register,' +
             '--wrap=verbs_ah_acquire,--wrap=verbs_ah_release,--wrap=verbs_mr_register_dmabuf',
  dependencies: [efa, tcp, lnd_reports]),
  timeout: 300)
