if not cc.has_header_symbol('rdma/efa-abi.h', 'EFA_CREATE_CQ_RESP_DB_OFF')
  warning('the tests of real devices are left out: they need the headers of Linux 5.16 or later')
  subdir_done()
endif

model_uses = [rdma, cc.find_library('dl', required: false)]
model_library = static_library('efa_model',
  'model/driver.c', 'model/hardware.c', 'model/host.c', 'model/interpose.c', 'model/memory.c',
  gnu_symbol_visibility: 'hidden',
  dependencies: model_uses)

# For LD_PRELOAD. Its copy of the software device stays apart from the daemon's.
model_preload = shared_module('efa-model',
  name_prefix: '',
  link_whole: model_library,
  link_args: '-Wl,--exclude-libs,librdma.a:libbase.a',
  dependencies: model_uses)

modelled_harness = declare_dependency(
  sources: files('modelled.c'),
  compile_args: '-DEFA_MODEL_LIBRARY="@0@"'.format(model_preload.full_path()),
  dependencies: test_support)

test('device', executable('device_test', 'daemon_test.c', 'dmabuf_test.c', 'library_test.c',
  link_whole: model_library,
  dependencies: [model_uses, modelled_harness]),
  depends: [test_programs, model_preload],
  timeout: 300)

# The system tests of transfers, errors and restart once more, from the same objects.
test('device_system', executable('device_system_test',
  objects: system_test.extract_objects('failure_test.c', 'transfer_test.c'),
  dependencies: modelled_harness),
  depends: [test_programs, model_preload],
  timeout: 600)
