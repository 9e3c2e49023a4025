test_include = include_directories('.')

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
