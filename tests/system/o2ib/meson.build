o2ib_system_test = executable('o2ib_system_test', 'device.c', 'operator_test.c',
  objects: system_test.extract_objects('delivery_test.c', 'failure_test.c', 'transfer_test.c'),
  dependencies: test_support)

# Of the ordinary system tests, those that expect nothing that only EFA does.
o2ib_quick = [
  'operator/the_tunables_*',
  'operator/a_trace_*',
  'transfer/every_size_both_ways_with_four_workers',
]
o2ib_all = o2ib_quick + [
  'operator/*',
  'transfer/what_is_too_long_is_cut',
  'failure/a_transfer_ends_when_its_peer_*',
  'transfer/every_size_both_ways_with_one_worker',
  'transfer/an_event_describes_its_message',
  'transfer/puts_wait_on_a_lazy_portal',
  'transfer/the_simple_calls_move_ordinary_memory',
  'failure/a_peer_that_was_*',
  'failure/a_stalled_peer_*',
  'failure/messages_to_a_stalled_peer_time_out',
  'failure/a_client_is_killed_amid_*',
  'failure/all_ends_once_*',
  'delivery/acknowledged_puts_*',
  'delivery/an_ack_waits_until_its_event_is_in_the_ring',
]

test('o2ib_system', o2ib_system_test, args: ['--filter', '@(' + '|'.join(o2ib_quick) + ')'],
  depends: test_programs, timeout: 300)
foreach rules, variables : {'roce': {}, 'iwarp': {'EFALNET_IWARP': '1'}}
  test('o2ib_system-' + rules, o2ib_system_test,
    args: ['--filter', '@(' + '|'.join(o2ib_all) + ')'], env: variables,
    depends: test_programs, suite: 'full', timeout: 600)
endforeach
