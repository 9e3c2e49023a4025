test('client', executable('client_test', 'library_test.c', dependencies: [test_support, wire]),
  timeout: 180)
