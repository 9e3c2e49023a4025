soak_client = executable('soak_client', 'buffer.c', 'client.c',
  include_directories: source_include, dependencies: libefalnet)

test('soak', executable('soak_test', 'cluster.c', 'mishap.c', 'soak_test.c', 'usage.c',
    c_args: '-DSOAK_CLIENT="@0@"'.format(soak_client.full_path()),
    include_directories: source_include, dependencies: test_support),
  depends: [test_programs, soak_client], timeout: 600)
