config_directory = get_option('prefix') / get_option('sysconfdir') / 'efalnetd'
# With Meson's default prefix, the file still belongs where the daemon looks for it.
if config_directory == '/usr/local/etc/efalnetd'
  config_directory = '/etc/efalnetd'
endif
installed_config = config_directory / 'efalnetd.yaml'
meson.add_install_script('install-once', files('efalnetd.yaml'), installed_config)
