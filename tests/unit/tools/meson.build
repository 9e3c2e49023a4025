test('tools', executable('tools_test',
  'ctl_test.c', 'selftest_rules_test.c', 'selftest_wire_test.c',
  histogram_source, selftest_pure_sources,
  c_args: '-DMESSAGES_PATH="@0@"'.format(meson.current_source_dir() / 'selftest-messages.txt'),
  dependencies: [test_support, tools, wire]),
  depends: efalnetctl, timeout: 180)
