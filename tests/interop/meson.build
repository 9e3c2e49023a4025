# Skipped unless $EFALNET_INTEROP names a kernel node; see docs/dev/testing.md.
test('interop', files('run'), args: ['--build', meson.project_build_root()],
  depends: [efalnetd, efalnetctl], is_parallel: false, timeout: 3600)
