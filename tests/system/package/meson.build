# scripts/test-package tests the installed whole.
test('package', files('files_test.py'),
  args: [meson.project_source_root(), meson.project_build_root(), meson.project_version()],
  depends: [test_programs, efalnet_library, man_pages],
  timeout: 120)

# The tools as they are with -Dmetrics=disabled -Dcapture=disabled -Dfuse=disabled.
bare_tools = []
foreach name, tool : {'efalnetctl': [efalnetctl, efalnetctl_uses], 'efalnetfs': [efalnetfs, lustre]}
  bare_tools += executable(name,
    objects: tool[0].extract_all_objects(recursive: false),
    dependencies: tool[1])
endforeach
test('options', executable('options_test', 'options_test.c',
    c_args: '-DBARE_TOOLS="@0@"'.format(meson.current_build_dir()),
    dependencies: test_support),
  depends: [test_programs, bare_tools], timeout: 120)

if get_option('b_sanitize') == 'none'
  test('demo', files('../../../scripts/demo'), args: ['--build', meson.project_build_root()],
    depends: test_programs, timeout: 120)
endif
