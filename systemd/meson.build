# Not libdir: systemd looks in lib/ on every architecture.
unit = configure_file(
  input: 'efalnetd.service',
  output: 'efalnetd.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir'), 'config': installed_config},
  install_dir: 'lib/systemd/system')
install_data('efalnetd.socket', install_dir: 'lib/systemd/system')

# The drop-in is not active until the operator links it.
helper_dir = get_option('prefix') / get_option('libexecdir') / 'efalnetd'
install_data('efalnetd-netns', install_dir: helper_dir, install_mode: 'rwxr-xr-x')
install_data('beside-lnet.conf', install_dir: get_option('datadir') / 'efalnetd')
configure_file(
  input: 'efalnetd-netns.service',
  output: 'efalnetd-netns.service',
  configuration: {'helper': helper_dir / 'efalnetd-netns'},
  install_dir: 'lib/systemd/system')

if libfuse.found()
  configure_file(
    input: 'efalnetfs@.service',
    output: 'efalnetfs@.service',
    configuration: {'bindir': get_option('prefix') / get_option('bindir'), 'config_dir': config_directory},
    install_dir: 'lib/systemd/system')
endif

install_data('efalnetd.sysusers', rename: 'efalnetd.conf', install_dir: 'lib/sysusers.d')

# systemd finds the unit under no other prefix, so no other needs the user.
if get_option('prefix') in ['/usr', '/usr/local']
  meson.add_install_script('create-user')
endif
