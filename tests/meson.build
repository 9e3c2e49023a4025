test_include = include_directories('.')

subdir('lib')
subdir('unit')
subdir('system')
subdir('sim')
subdir('fuzz')
subdir('perf')
subdir('interop')
