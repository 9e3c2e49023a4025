test('tcp', executable('tcp_test',
  'connection_test.c', 'frame_test.c', 'handshake_test.c', 'host_test.c', 'pair_test.c',
  'retry_test.c', 'stream_test.c', 'support.c',
  c_args: '-DSTREAMS_PATH="@0@"'.format(meson.current_source_dir() / 'streams.txt'),
  dependencies: [socklnd_peer, lnd_reports]),
  timeout: 300)
