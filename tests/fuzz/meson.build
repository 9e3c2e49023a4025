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

fuzz_uses = [strict_mock_efa, control, tools]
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
