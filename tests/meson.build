test_include = include_directories('.')

subdir('base')
subdir('wire')
subdir('verbs')
subdir('config')
subdir('node')
subdir('client')
subdir('system')
