# Each of these has a FAKE() in node.c.
fuzz_fakes = [
  'rcu_after_grace', 'rcu_wait_for_callbacks', 'rcu_table_create', 'pool_destroy', 'log_from',
  'log_allowed',
]

fuzz_uses = [fake_kernel, strict_mock_efa, control, tools]
fuzz_targets = declare_dependency(
  link_whole: static_library('fuzz_targets',
    'client.c', 'device.c', 'efa.c', 'formats.c', 'fuzz.c', 'node.c', 'peer.c',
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
