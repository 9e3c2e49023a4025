# A sanitizer's instructions are not the daemon's, and valgrind cannot run beside one.
if get_option('b_sanitize') != 'none' or not cc.has_header('valgrind/callgrind.h')
  subdir_done()
endif

cost_scenes = executable('scenes', 'client.c', 'fabric.c', 'load.c', 'rig.c', 'scenes.c',
  dependencies: [mock_efa, stack, control],
  link_args: [whole_program_link_args, '-Wl,--wrap=mmap64'])

# What the counts depend on besides the source. It names their baseline.
toolchain = [cc.get_id(), cc.version(), host_machine.cpu_family()]
toolchain += ['-O' + get_option('optimization')]
foreach argument : get_option('c_args')
  toolchain += argument.startswith('-g') ? [] : [argument]
endforeach
toolchain += get_option('b_coverage') ? ['--coverage'] : []
configure_file(output: 'toolchain', command: ['echo', toolchain], capture: true)

test('cost', files('count'), args: ['--build', meson.project_build_root(), '--check'],
  depends: cost_scenes, timeout: 300)
test('sharing', files('sharing'), args: ['--build', meson.project_build_root()],
  depends: cost_scenes, suite: 'full', timeout: 600)
