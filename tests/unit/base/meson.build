test('base', executable('base_test', 'log_test.c', 'pool_test.c', 'wheel_test.c',
  'worker_test.c', dependencies: [base, criterion]),
  timeout: 120)

race = executable('race', 'race.c', dependencies: base)
race_test = executable('race_test', 'race_test.c',
  c_args: '-DRACE_PATH="@0@"'.format(race.full_path()),
  dependencies: criterion)
if get_option('b_sanitize') == 'thread'
  test('race', race_test, depends: race)
endif
