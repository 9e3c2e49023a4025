# A test that uses this gives `depends: test_programs` to test().
test_programs = [efalnetd, efalnetctl]
test_support_uses = [criterion, jansson, libefalnet, threads]
test_support = declare_dependency(
  link_with: static_library('test_support',
    'ask.c', 'check.c', 'client.c', 'daemon.c', 'device.c', 'fake_daemon.c', 'json.c',
    'process.c', 'raw.c', 'scratch.c', 'users.c',
    include_directories: [test_include, source_include],
    c_args: [
      '-DEFALNETD="@0@"'.format(efalnetd.full_path()),
      '-DEFALNETCTL="@0@"'.format(efalnetctl.full_path()),
    ],
    dependencies: test_support_uses),
  include_directories: [test_include, source_include],
  dependencies: test_support_uses)

# Fakes that run in the test's own process. Only those with stepped_node need Criterion.
stack = declare_dependency(
  link_with: static_library('stack', 'fake_log.c', 'stack.c', 'stub_lnd.c', dependencies: lnds),
  include_directories: test_include, dependencies: lnds)
stepped_node = declare_dependency(
  link_with: static_library('stepped_node', 'node.c', 'reports.c', dependencies: [stack, criterion]),
  dependencies: [stack, criterion])
lnd_reports = declare_dependency(
  link_args: '-Wl,--wrap=lnd_peer_report_failure,--wrap=lnd_peer_established,--wrap=log_from',
  dependencies: stepped_node)
unlimited_log = declare_dependency(
  link_args: '-Wl,--wrap=log_from,--wrap=log_allowed', dependencies: stack)

rcu_fakes = [
  'quiesce', 'after_grace', 'wait_for_callbacks', 'table_create', 'table_destroy', 'table_add',
  'table_remove', 'table_find', 'table_first', 'table_next',
]
fake_rcu = declare_dependency(
  link_with: static_library('fake_rcu', 'fake_rcu.c', dependencies: base),
  link_args: '-Wl,--wrap=rcu_' + ',--wrap=rcu_'.join(rcu_fakes),
  include_directories: test_include)

# The linker meets this before src/rdma, and so never takes that library's hardware.c.
mock_efa_library = static_library('mock_efa', 'mock_efa.c', dependencies: rdma)
mock_efa = declare_dependency(link_with: mock_efa_library,
  include_directories: test_include, dependencies: rdma)
strict_mock_efa = declare_dependency(
  link_with: [mock_efa_library, static_library('strict_wr', 'strict_wr.c', dependencies: rdma)],
  link_args: '-Wl,--wrap=verbs_qp_send,--wrap=verbs_qp_read',
  dependencies: mock_efa)

socklnd_peer = declare_dependency(
  link_with: static_library('socklnd_peer', 'socklnd_peer.c', dependencies: [tcp, criterion]),
  include_directories: test_include, dependencies: [tcp, criterion])

# Each of these has a FAKE() in kernel.c.
kernel_fakes = [
  'socket', 'bind', 'listen', 'connect', 'accept4', 'shutdown', 'close', 'setsockopt', 'getsockopt',
  'recv', 'recvmsg', 'send', 'sendmsg', 'poll', 'epoll_create1', 'epoll_ctl', 'epoll_wait',
  'eventfd', 'eventfd_read', 'eventfd_write', 'timerfd_create', 'timerfd_settime',
  'ev_io_start', 'ev_io_stop', 'ev_run', 'getrlimit64',
  'chmod', 'closer_take', 'closer_take_connection',
]
fake_kernel = declare_dependency(
  link_with: static_library('fake_kernel', 'kernel.c', dependencies: lo),
  link_args: '-Wl,--wrap=' + ',--wrap='.join(kernel_fakes),
  include_directories: test_include)
