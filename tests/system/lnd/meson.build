# Both programs, linked with a copy of the list of LNDs that has one more line.
subdir('gni')
longer_list = custom_target('longer_list', input: lnd_list_file, output: 'longer.def',
  command: ['sed', '$aLND(gni)', '@INPUT@'], capture: true)

with_gni = []
foreach name, program : {'efalnetd': efalnetd, 'efalnetctl': efalnetctl}
  with_gni += executable(name, lnd_list_source, longer_list,
    c_args: '-DLND_LIST="longer.def"',
    objects: program.extract_all_objects(recursive: false),
    dependencies: [gni, control, efalnetctl_uses])
endforeach

test('lnd', executable('lnd_test', 'lnd_test.c',
    c_args: '-DPROGRAMS="@0@"'.format(meson.current_build_dir()),
    dependencies: test_support),
  depends: with_gni, timeout: 120)
