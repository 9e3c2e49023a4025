test('trace', executable('trace_test', 'dissector_test.c', 'trace_test.c', '../wire/support.c',
  c_args: [
    '-DDISSECTOR="@0@"'.format(dissector),
    '-DFRAMES_PATH="@0@"'.format(meson.project_source_root() / 'tests/wire/efa-frames.txt'),
  ],
  dependencies: [test_support, wire, libpcap]),
  depends: test_programs,
  timeout: 300)
