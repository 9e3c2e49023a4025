failing_args = []
foreach name : [
  '_cds_lfht_new', 'aligned_alloc', 'bind', 'calloc', 'cds_lfht_destroy', 'efadv_create_qp_ex',
  'efadv_query_device', 'epoll_create1', 'ev_loop_destroy', 'ev_loop_new', 'eventfd', 'fopen64',
  'free', 'ibv_alloc_pd', 'ibv_close_device', 'ibv_create_ah', 'ibv_create_comp_channel',
  'ibv_dealloc_pd', 'ibv_dereg_mr', 'ibv_destroy_ah', 'ibv_destroy_comp_channel',
  'ibv_destroy_cq', 'ibv_destroy_qp', 'ibv_free_device_list', 'ibv_get_device_list',
  'ibv_modify_qp', 'ibv_open_device', 'ibv_query_device', 'ibv_query_gid', 'ibv_query_port',
  'ibv_reg_mr_iova', 'listen', 'main', 'malloc', 'mmap64', 'munmap', 'nl_socket_alloc',
  'nl_socket_free', 'open64', 'open_memstream', 'pthread_create', 'realloc', 'reallocarray',
  'socket', 'strdup', 'timerfd_create',
]
  failing_args += '-Wl,--wrap=' + name
endforeach
failing_efalnetd = executable('failing_efalnetd', 'failing_calls.c',
  objects: efalnetd.extract_all_objects(recursive: false),
  include_directories: test_include,
  link_args: failing_args,
  dependencies: control)

fault_test = executable('fault_test',
  'churn_test.c', 'point_test.c', 'rule_test.c', 'shortage_test.c', 'support.c',
  c_args: '-DFAILING_EFALNETD="@0@"'.format(failing_efalnetd.full_path()),
  include_directories: source_include,
  dependencies: test_support)
# These tests mostly wait, so more of them run at once than there are cores.
test('fault', fault_test, args: ['--jobs=4', '--filter', '!(shortage/at_the_start)'],
  depends: [test_programs, failing_efalnetd], timeout: 600)
test('fault-start', fault_test, args: ['--filter', 'shortage/at_the_start'],
  depends: [test_programs, failing_efalnetd], suite: 'full', timeout: 600)

test('fault-full', fault_test, args: ['--filter', 'churn/*'], env: {'EFALNET_FULL_RUN': '1'},
  depends: test_programs, suite: 'full', timeout: 600)

# The device's limits; and the shortages once more, where the calls that fail are
# those of the real libibverbs and libefa.
if is_variable('modelled_harness')
  fault_device_test = executable('fault_device_test', 'limit_test.c',
    objects: fault_test.extract_objects('shortage_test.c', 'support.c'),
    include_directories: source_include,
    dependencies: modelled_harness)
  fault_device_programs = [test_programs, failing_efalnetd, model_preload]
  test('fault_device', fault_device_test, args: ['--filter', 'limit/*'],
    depends: fault_device_programs, timeout: 600)
  test('fault_device-full', fault_device_test, args: ['--filter', 'shortage/*'],
    depends: fault_device_programs, suite: 'full', timeout: 600)
endif
