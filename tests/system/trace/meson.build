test('trace', executable('trace_test', 'efa_dissector_test.c', 'o2ib_dissector_test.c',
  'trace_test.c', 'tshark.c', '../../unit/wire/support.c',
  c_args: [
    '-DDISSECTOR="@0@"'.format(dissector),
    '-DFRAMES_PATH="@0@"'.format(meson.project_source_root() / 'tests/unit/wire/efa-frames.txt'),
  ],
  dependencies: [test_support, efa, o2ib, tcp, libpcap]),
  depends: test_programs,
  timeout: 300)
