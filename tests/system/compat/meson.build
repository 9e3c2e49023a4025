test('compat', files('run'), args: [meson.project_source_root(), system_test],
  depends: system_programs, suite: 'full', timeout: 300)
