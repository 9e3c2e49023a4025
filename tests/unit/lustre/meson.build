lustre_test_uses = [lustre, declare_dependency(include_directories: test_include)]
lustre_server = declare_dependency(
  link_with: static_library('lustre_server', 'recording.c', 'server.c', 'tour.c',
    c_args: '-DEXCHANGES_PATH="@0@"'.format(meson.current_source_dir() / 'exchanges.txt'),
    dependencies: lustre_test_uses),
  dependencies: lustre_test_uses)

replay_driver_source = files('replay_driver.c')

test('lustre', executable('lustre_test', 'connection_test.c', 'files_test.c', 'fixture.c',
  'restore_test.c',
  dependencies: [lustre_server, criterion]),
  timeout: 120)

executable('record', 'record.c',
  link_args: '-Wl,--wrap=ptlrpc_take_reply,--wrap=ptlrpc_take_bulk',
  dependencies: lustre_server)
