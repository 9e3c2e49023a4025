soak_client = executable('soak_client', 'buffer.c', 'client.c',
  include_directories: source_include, dependencies: libefalnet)
soak_gauge = shared_module('gauge', 'gauge.c', name_prefix: '',
  include_directories: public_include, dependencies: threads)

soak_test = executable('soak_test', 'cluster.c', 'disruption.c', 'fault.c', 'soak_test.c', 'usage.c',
  c_args: [
    '-DSOAK_CLIENT="@0@"'.format(soak_client.full_path()),
    '-DSOAK_GAUGE="@0@"'.format(soak_gauge.full_path()),
  ],
  dependencies: test_support)

test('soak', soak_test, depends: [test_programs, soak_client, soak_gauge], timeout: 600)
alias_target('soak', soak_test, soak_client, soak_gauge, efalnetd, efalnetctl)
