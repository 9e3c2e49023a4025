base_library = static_library('base',
  'error.c', 'log.c', 'pool.c', 'random.c', 'rcu.c', 'worker.c',
  include_directories: source_include,
  dependencies: [threads, libev, liburcu, libsystemd])
base = declare_dependency(
  link_with: base_library,
  include_directories: source_include,
  dependencies: [threads, libev, liburcu, libsystemd])
