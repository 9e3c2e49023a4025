efalnetfs_mount = []
if libfuse.found()
  efalnetfs_mount = declare_dependency(
    link_whole: static_library('mount', 'call.c', 'interrupt.c', 'loop.c', 'mount.c', 'opened.c',
      'operations.c', 'refresh.c',
      dependencies: [tools, lustre, libfuse, libsystemd]))
endif

efalnetfs = executable('efalnetfs',
  'complain.c', 'copy.c', 'download.c', 'list.c', 'main.c', 'nodes.c', 'parallel.c', 'progress.c',
  'stop.c',
  dependencies: [tools, lustre, efalnetfs_mount],
  install_rpath: get_option('prefix') == '/usr' ? '' : get_option('prefix') / get_option('libdir'),
  install: true)

if not libfuse.found()
  subdir_done()
endif

# mount(8) runs this for the type "efalnetfs".
install_symlink('mount.efalnetfs',
  pointing_to: get_option('prefix') / get_option('bindir') / 'efalnetfs',
  install_dir: get_option('sbindir'))
