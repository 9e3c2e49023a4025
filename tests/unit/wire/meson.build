test('wire', executable('wire_test',
  'capture_test.c', 'frame_test.c', 'nid_test.c', 'ping_test.c', 'support.c',
  c_args: '-DFRAMES_PATH="@0@"'.format(meson.current_source_dir() / 'efa-frames.txt'),
  dependencies: [efa, tcp, criterion]),
  timeout: 120)
