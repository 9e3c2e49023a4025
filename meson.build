project('efalnetd', 'c',
  version: '0.1.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DEFALNETD_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wformat=2', '-Wundef', '-Wvla',
    '-Wwrite-strings', '-Wpointer-arith', '-Wimplicit-fallthrough', '-Wconversion',
    '-Wno-sign-conversion'),
  language: 'c')

threads = dependency('threads')
libev = cc.find_library('ev', has_headers: 'ev.h')
liburcu = [dependency('liburcu-qsbr'), dependency('liburcu-cds')]
libibverbs = dependency('libibverbs')
libefa = dependency('libefa')
librdmacm = dependency('librdmacm')
libnl = [dependency('libnl-3.0'), dependency('libnl-route-3.0')]
libyaml = dependency('yaml-0.1')
jansson = dependency('jansson')
libsystemd = dependency('libsystemd')
libmicrohttpd = dependency('libmicrohttpd')
libpcap = dependency('libpcap')
libisal = dependency('libisal')
libfuse = dependency('fuse3', version: '>= 3.12')

# A message passes through five folders, so the daemon is optimised as a whole. The objects hold
# plain code too, which the tests link: they replace functions, which inlining would defeat.
whole_program_args = []
whole_program_link_args = []
if (cc.get_id() == 'gcc' and get_option('optimization') in ['2', '3'] and not get_option('b_lto')
    and get_option('b_sanitize') == 'none' and not get_option('b_coverage'))
  whole_program_args = ['-flto', '-ffat-lto-objects', '-O3',
    '--param=max-inline-insns-auto=200', '--param=inline-unit-growth=150']
  whole_program_link_args = whole_program_args + '-flto-partition=one'
  add_project_link_arguments('-fno-lto', language: 'c')
endif

public_include = include_directories('include')
source_include = include_directories('src')

# Each folder may use only those above it.
subdir('src/base')
subdir('src/wire')
subdir('src/rdma')
subdir('src/lnet')
subdir('src/lnd')
subdir('src/config')
subdir('src/server')
subdir('src/control')
subdir('efalnetd')
subdir('src/client')
subdir('src/lustre')
subdir('tools')
subdir('examples')
subdir('python')
subdir('conf')
subdir('systemd')
subdir('man')
subdir('completion')
subdir('wireshark')

criterion = dependency('criterion', required: get_option('tests'))
if criterion.found()
  # Its assertions expand to so much code that optimising them takes longer than running them.
  criterion = declare_dependency(dependencies: criterion, compile_args: ['-O0', '-U_FORTIFY_SOURCE'])
  subdir('tests')
endif
