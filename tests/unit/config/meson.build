test('config', executable('config_test', 'config_test.c',
  c_args: '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
  dependencies: [config, criterion]),
  timeout: 120)
