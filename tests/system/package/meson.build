# scripts/test-package tests the installed whole.
test('package', files('files_test.py'),
  args: [meson.project_source_root(), meson.project_build_root(), meson.project_version()],
  depends: [test_programs, efalnet_library, man_pages],
  timeout: 120)

if get_option('b_sanitize') == 'none'
  test('demo', files('../../../scripts/demo'), args: ['--build', meson.project_build_root()],
    depends: test_programs, timeout: 120)
endif
