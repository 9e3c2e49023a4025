# A test that uses this gives `depends: test_programs` to test().
test_programs = [efalnetd, efalnetctl]
test_support_uses = [criterion, jansson, libefalnet]
test_support = declare_dependency(
  link_with: static_library('test_support', 'daemon.c', 'device.c', 'process.c', 'scratch.c',
    c_args: [
      '-DEFALNETD="@0@"'.format(efalnetd.full_path()),
      '-DEFALNETCTL="@0@"'.format(efalnetctl.full_path()),
    ],
    dependencies: test_support_uses),
  include_directories: test_include,
  dependencies: test_support_uses)
