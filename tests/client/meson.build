client_test = executable('client_test',
  'ctl_test.c', 'fake.c', 'library_test.c', histogram_source,
  c_args: '-DEFALNETCTL="@0@"'.format(efalnetctl.full_path()),
  dependencies: [criterion, libefalnet, threads, wire])
test('client', client_test, depends: efalnetctl, timeout: 180)
