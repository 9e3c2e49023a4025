base_library = static_library('base',
  'error.c', 'interruption.c', 'log.c', 'memlock.c', 'netif.c', 'pci.c', 'pool.c',
  'random.c', 'rcu.c', 'wheel.c', 'worker.c',
  c_args: whole_program_args,
  include_directories: source_include,
  dependencies: [threads, libev, liburcu, libnl, libsystemd])
base = declare_dependency(
  link_with: base_library,
  include_directories: source_include,
  dependencies: [threads, libev, liburcu, libnl, libsystemd])
