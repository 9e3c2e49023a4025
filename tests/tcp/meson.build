test('tcp', executable('tcp_test',
  'frame_test.c', 'handshake_test.c', 'host_test.c', 'pair_test.c', 'stream_test.c', 'support.c',
  c_args: '-DSTREAMS_PATH="@0@"'.format(meson.current_source_dir() / 'streams.txt'),
  link_args: '-Wl,--wrap=lnet_link_suffer,--wrap=lnet_link_established',
  dependencies: [tcp, criterion]),
  timeout: 300)
