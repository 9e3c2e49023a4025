# Not libdir: systemd looks in lib/ on every architecture.
configure_file(
  input: 'efalnetd.service',
  output: 'efalnetd.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir'), 'config': installed_config},
  install_dir: 'lib/systemd/system')
