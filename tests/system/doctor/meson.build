doctor_tests = files('check_test.c', 'o2ib_test.c', 'peer_test.c', 'route_test.c', 'support.c')
doctor_test_programs = test_programs
doctor_test_paths = []
if is_variable('model_preload')
  doctor_tests += files('device_test.c')
  doctor_test_programs += model_preload
  doctor_test_paths += '-DEFA_MODEL_LIBRARY="@0@"'.format(model_preload.full_path())
endif

test('doctor', executable('doctor_test', doctor_tests,
  c_args: doctor_test_paths,
  dependencies: [test_support, doctor_checks]),
  depends: doctor_test_programs,
  timeout: 300)
