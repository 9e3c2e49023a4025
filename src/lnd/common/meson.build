lnd_common = declare_dependency(
  link_with: static_library('lnd_common',
    'owner.c', 'peer.c', 'registration.c', 'report.c', 'sysfs.c', 'system.c',
    c_args: whole_program_args,
    dependencies: [lnet, rdma, jansson]),
  dependencies: [lnet, rdma, jansson])
