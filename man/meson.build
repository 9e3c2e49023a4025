doc_directory = get_option('datadir') / 'doc' / 'efalnetd'
install_subdir('../docs', strip_directory: true, install_dir: doc_directory)
install_data('../CHANGELOG.md', install_dir: doc_directory)

# Two pages are made from their program's --help, so the build must be able to run it.
scdoc = find_program('scdoc', native: true, required: get_option('man').require(
  meson.can_run_host_binaries(), error_message: 'the programs do not run on this machine'))
summary('man', scdoc.found(), section: 'Optional parts', bool_yn: true)
man_pages = []
if not scdoc.found()
  subdir_done()
endif

page_sources = {
  'efalnetctl.1': [efalnetctl],
  'efalnet.3': files('../docs/api.md', '../include/efalnet.h'),
  'efalnetd.yaml.5': files('../docs/configuration.md'),
  'efalnetd.8': [efalnetd, files('../docs/operating.md')],
}
if libisal.found()
  page_sources += {'efalnetfs.1': files('../docs/files.md')}
endif

foreach page, sources : page_sources
  man_pages += custom_target(page,
    input: page + '.scd',
    output: page,
    command: [find_program('generate.py'), scdoc, '@INPUT@', '@OUTPUT@', sources],
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1])
endforeach

# So that `man efalnet_put` finds the page.
foreach line : import('fs').read(version_script).split('\n')
  if line.strip().startswith('efalnet_')
    install_symlink(line.strip(' ;') + '.3',
      pointing_to: 'efalnet.3',
      install_dir: get_option('mandir') / 'man3')
  endif
endforeach

if libfuse.found()
  install_symlink('mount.efalnetfs.8',
    pointing_to: '../man1/efalnetfs.1',
    install_dir: get_option('mandir') / 'man8')
endif
