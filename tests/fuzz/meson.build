# Each of these has a FAKE() among the sources.
fuzz_fakes = [
  # kernel.c
  'socket', 'bind', 'listen', 'connect', 'accept4', 'shutdown', 'close', 'setsockopt', 'getsockopt',
  'recv', 'recvmsg', 'send', 'sendmsg', 'poll', 'epoll_create1', 'epoll_ctl', 'epoll_wait',
  'eventfd', 'eventfd_read', 'eventfd_write', 'timerfd_create', 'timerfd_settime',
  'ev_io_start', 'ev_io_stop', 'ev_run', 'getrlimit64',
  # node.c
  'rcu_after_grace', 'rcu_wait_for_callbacks', 'rcu_table_create', 'pool_destroy', 'log_from',
  'log_allowed',
  # client.c
  'chmod', 'getpwuid_r', 'closer_take', 'closer_take_connection',
]
foreach name : ['device_open', 'device_close', 'device_info', 'device_fd', 'device_is_lost',
                'key_register', 'key_deregister', 'address_acquire', 'address_release',
                'queue_create', 'queue_destroy', 'queue_number', 'queue_room', 'queue_next_frame',
                'queue_send', 'queue_read', 'queue_flush', 'queue_poll', 'queue_fd', 'queue_arm',
                'queue_acknowledge', 'queue_is_broken', 'queue_withhold', 'queue_restore']
  fuzz_fakes += 'verbs_' + name # device.c
endforeach

fuzz_uses = [efa, tcp, server, config]
fuzz_targets = declare_dependency(
  link_whole: static_library('fuzz_targets',
    'client.c', 'device.c', 'efa.c', 'formats.c', 'fuzz.c', 'kernel.c', 'node.c', 'peer.c',
    'soft.c', 'tcp.c', selftest_pure_sources,
    dependencies: fuzz_uses),
  link_args: '-Wl,--wrap=' + ',--wrap='.join(fuzz_fakes),
  dependencies: fuzz_uses)

test('fuzz', executable('fuzz_test', 'replay_test.c',
  c_args: '-DCORPUS_PATH="@0@"'.format(meson.current_source_dir() / 'corpus'),
  dependencies: [fuzz_targets, criterion]),
  timeout: 120)

# scripts/fuzz builds this.
if cc.get_id() == 'clang'
  executable('fuzzer', 'libfuzzer.c',
    link_args: '-fsanitize=fuzzer',
    dependencies: fuzz_targets,
    build_by_default: false)
endif
