test('tools', executable('tools_test',
  'ctl_test.c', 'selftest_rules_test.c', 'selftest_wire_test.c',
  objects: [selftest_objects, efalnetctl.extract_objects(histogram_source)],
  c_args: '-DMESSAGES_PATH="@0@"'.format(meson.current_source_dir() / 'selftest-messages.txt'),
  dependencies: [test_support, tools, wire]),
  depends: efalnetctl, timeout: 180)

efalnetfs_replay = executable('efalnetfs_replay', replay_driver_source,
  objects: efalnetfs.extract_all_objects(recursive: false),
  link_args: '-Wl,--wrap=geteuid,--wrap=getegid,--wrap=getgroups',
  dependencies: [lustre_server, efalnetfs_mount])
test('efalnetfs', executable('efalnetfs_test', 'efalnetfs_test.c',
  libfuse.found() ? 'mount_test.c' : [],
  objects: efalnetfs.extract_objects('nodes.c'),
  c_args: '-DEFALNETFS="@0@"'.format(efalnetfs_replay.full_path()),
  dependencies: [test_support, tools, lustre]),
  depends: efalnetfs_replay,
  timeout: 120)
