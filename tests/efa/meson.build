test('efa', executable('efa_test',
  'crowd_test.c', 'failure_test.c', 'handshake_test.c', 'peer.c', 'rule_test.c', 'support.c',
  'transfer_test.c',
  c_args: '-DFRAMES_PATH="@0@"'.format(meson.current_source_dir() / '../wire/efa-frames.txt'),
  link_args: '-Wl,--wrap=lnet_link_suffer,--wrap=lnet_link_established,--wrap=lnet_pinger_ask,' +
             '--wrap=verbs_queue_is_broken,--wrap=verbs_key_register,' +
             '--wrap=verbs_address_acquire,--wrap=verbs_address_release,--wrap=log_from',
  dependencies: [efa, tcp, criterion]),
  timeout: 300)
