efalnetfs = executable('efalnetfs',
  'complain.c', 'copy.c', 'download.c', 'list.c', 'main.c', 'mount.c', 'nodes.c', 'operations.c',
  'parallel.c', 'stop.c',
  dependencies: [tools, lustre, libfuse, libsystemd],
  install_rpath: get_option('prefix') == '/usr' ? '' : get_option('prefix') / get_option('libdir'),
  install: true)

# mount(8) runs this for the type "efalnetfs".
install_symlink('mount.efalnetfs',
  pointing_to: get_option('prefix') / get_option('bindir') / 'efalnetfs',
  install_dir: get_option('sbindir'))
