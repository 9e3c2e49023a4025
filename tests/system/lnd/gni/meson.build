gni = declare_dependency(
  link_with: static_library('gni_lnd', 'gni.c', dependencies: lnd_common),
  dependencies: lnd_common)
