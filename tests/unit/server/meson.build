# Each of these has a FAKE() in a test's file or in support.c.
server_fakes = ['closer_pending', 'fcntl64', 'fopen64', 'fstatfs64', 'listener_inherit', 'madvise']
test('server', executable('server_test',
  'command_test.c', 'control_test.c', 'event_test.c', 'memory_test.c', 'session_test.c', 'support.c',
  link_args: '-Wl,--wrap=' + ',--wrap='.join(server_fakes),
  dependencies: [server, stepped_node, fake_kernel, fake_rcu, unlimited_log]),
  timeout: 300)
