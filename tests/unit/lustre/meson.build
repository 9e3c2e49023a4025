lustre_test_uses = [lustre, declare_dependency(include_directories: test_include)]
lustre_server = declare_dependency(
  link_with: static_library('lustre_server', 'recording.c', 'server.c', 'tour.c',
    c_args: '-DEXCHANGES_PATH="@0@"'.format(meson.current_source_dir() / 'exchanges.txt'),
    dependencies: lustre_test_uses),
  dependencies: lustre_test_uses)

replay_driver_source = files('replay_driver.c')

test('lustre', executable('lustre_test', 'config_log_test.c', 'connection_test.c',
  'directory_test.c', 'files_test.c', 'fixture.c', 'layout_test.c', 'mdt_test.c', 'object_test.c',
  'restore_test.c', 'rpc_test.c',
  link_args: '-Wl,--wrap=pthread_mutex_unlock,--wrap=pthread_cond_signal',
  dependencies: [lustre_server, criterion]),
  timeout: 120)

test('lustre-driver', executable('lustre_driver_test', 'driver_test.c',
  dependencies: [lustre, test_support]),
  depends: test_programs, timeout: 120)

executable('record', 'record.c',
  link_args: '-Wl,--wrap=ptlrpc_take_reply,--wrap=ptlrpc_take_bulk',
  dependencies: lustre_server)
