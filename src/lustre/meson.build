# All but driver.c is free of I/O, so tests link it with a driver of their own.
lustre_uses = [base, libefalnet, libisal]
lustre = declare_dependency(
  link_with: static_library('lustre',
    'client.c', 'config_log.c', 'directory.c', 'driver.c', 'file.c', 'import.c', 'inode.c',
    'layout.c', 'lock.c', 'mdt.c', 'message.c', 'name_hash.c', 'object.c', 'path.c', 'ptlrpc.c',
    'restore.c', 'watch.c',
    dependencies: lustre_uses),
  dependencies: lustre_uses)
