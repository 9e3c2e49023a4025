fuzz_uses = [fake_kernel, fake_rcu, strict_mock_efa, unlimited_log, control, tools, lustre_server]
fuzz_targets = declare_dependency(
  link_whole: static_library('fuzz_targets',
    'client.c', 'device.c', 'efa.c', 'formats.c', 'fuzz.c', 'lustre.c', 'node.c', 'o2ib.c', 'peer.c',
    'soft.c', 'tcp.c',
    objects: selftest_objects,
    dependencies: fuzz_uses),
  link_args: '-Wl,--wrap=pool_destroy',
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

# These targets' first inputs come from other tests' recordings.
foreach target : ['efa', 'tcp', 'ping', 'selftest']
  test('fuzz-seed-' + target, files('seed'), args: [target, meson.current_build_dir() / 'seeds' / target])
endforeach
