selftest_test = executable('selftest_test',
  'rules_test.c', 'system_test.c', 'wire_test.c', selftest_pure_sources,
  c_args: '-DMESSAGES_PATH="@0@"'.format(meson.current_source_dir() / 'messages.txt'),
  dependencies: [test_support, tools, wire])
test('selftest', selftest_test, depends: test_programs, timeout: 600)
