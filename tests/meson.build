test_include = include_directories('.')

# Its assertions expand to so much code that optimising them takes longer than running them.
criterion = declare_dependency(dependencies: criterion, compile_args: ['-O0', '-U_FORTIFY_SOURCE'],
  link_whole: static_library('no_libgit2', 'lib/no_libgit2.c'))
selftest_objects = efalnetctl.extract_objects(selftest_pure_sources)

subdir('lib')
subdir('unit')
subdir('system')
# These run in one thread, where TSan has nothing to find.
if get_option('b_sanitize') != 'thread'
  subdir('sim')
  subdir('fuzz')
endif
subdir('perf')
subdir('interop')
