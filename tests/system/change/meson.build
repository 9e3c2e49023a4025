test('change', executable('change_test', 'change_test.c',
  dependencies: test_support),
  depends: test_programs,
  timeout: 300)

if is_variable('modelled_harness')
  test('change_device', executable('change_device_test', 'device_test.c',
    dependencies: modelled_harness),
    depends: [test_programs, model_preload],
    timeout: 300)
endif
