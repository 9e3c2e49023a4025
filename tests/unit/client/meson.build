client_test = executable('client_test',
  'ctl_test.c', 'fake.c', 'library_test.c', histogram_source,
  dependencies: [test_support, tools, threads, wire])
test('client', client_test, depends: efalnetctl, timeout: 180)
