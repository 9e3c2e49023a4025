lnd_common = declare_dependency(
  link_with: static_library('lnd_common', 'report.c', 'system.c', dependencies: [lnet, jansson]),
  dependencies: [lnet, jansson])
