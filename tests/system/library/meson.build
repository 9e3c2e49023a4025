library_test = executable('library_test', 'file_test.c', 'large_test.c', 'rpc_test.c',
  link_with: network_support, dependencies: network_uses)
test('library', library_test,
  args: '--jobs=4', env: network_environment, depends: test_programs, timeout: 600)

# A file of 6 GiB.
test('library-full', library_test,
  args: ['--jobs=1', '--filter', '*/at_scale_*'], env: full_environment,
  depends: test_programs, suite: 'full', is_parallel: false, timeout: 1800)
