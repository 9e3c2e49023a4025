promtool = find_program('promtool', dirs: meson.project_source_root() / 'build/tools',
  required: false)

test('watch', executable('watch_test',
    'figures_test.c', 'help_test.c', 'metrics_test.c', 'router_test.c', 'show_test.c',
    'status_test.c', 'support.c',
    'top_test.c', 'usage_test.c',
    c_args: '-DPROMTOOL="@0@"'.format(promtool.found() ? promtool.full_path() : ''),
    link_with: network_support, dependencies: [network_uses, threads]),
  args: '--jobs=4', env: network_environment, depends: test_programs, timeout: 600)
