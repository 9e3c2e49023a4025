tools = declare_dependency(include_directories: include_directories('.'))

subdir('bench')
subdir('check')
subdir('doctor')
subdir('selftest')
subdir('efalnetctl')
if libisal.found()
  subdir('efalnetfs')
endif
