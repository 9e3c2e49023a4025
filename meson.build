project('efalnetd', 'c',
  version: '0.2.0',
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

# Each least version is the oldest that the code has been built against.
threads = dependency('threads')
libev = cc.find_library('ev', has_headers: 'ev.h')
liburcu = [dependency('liburcu-qsbr', version: '>= 0.12'), dependency('liburcu-cds')]
# rdma-core's libraries have their own numbers, which end in its release. These are release 37's.
libibverbs = dependency('libibverbs', version: '>= 1.14.37')
libefa = dependency('libefa')
librdmacm = dependency('librdmacm')
libnl = [dependency('libnl-3.0', version: '>= 3.4'), dependency('libnl-route-3.0')]
libyaml = dependency('yaml-0.1', version: '>= 0.2.2')
jansson = dependency('jansson', version: '>= 2.13')
libsystemd = dependency('libsystemd', version: '>= 247')

libmicrohttpd = dependency('libmicrohttpd', version: '>= 0.9.72', required: get_option('metrics'))
libpcap = dependency('libpcap', version: '>= 1.10', required: get_option('capture'))
libisal = dependency('libisal', version: '>= 2.30', required: get_option('efalnetfs'))
libfuse = dependency('fuse3', version: '>= 3.10', required: get_option('fuse').require(
  libisal.found(), error_message: 'it is a part of efalnetfs, which is not being built'))
summary({
  'metrics': libmicrohttpd.found(),
  'capture': libpcap.found(),
  'efalnetfs': libisal.found(),
  'fuse': libfuse.found(),
}, section: 'Optional parts', bool_yn: true)

# A message passes through five folders, so the daemon is optimised as a whole. The objects hold
# plain code too, which the tests link: they replace functions, which inlining would defeat.
whole_program_args = []
whole_program_link_args = []
if (cc.get_id() == 'gcc' and get_option('optimization') in ['2', '3'] and not get_option('b_lto')
    and get_option('b_sanitize') == 'none' and not get_option('b_coverage'))
  # Packing neighbouring fields into vectors costs more than it saves.
  # gcc guesses that the end of a long chain of checks is cold, so every block is taken as hot.
  whole_program_args = ['-flto', '-ffat-lto-objects', '-O3', '-fno-plt', '-fno-tree-slp-vectorize',
    '--param=max-inline-insns-auto=200', '--param=inline-unit-growth=150',
    '--param=hot-bb-frequency-fraction=1000000000']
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
if libisal.found()
  subdir('src/lustre')
endif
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
  assert(libmicrohttpd.found() and libpcap.found() and libfuse.found(),
    'The tests need every optional part: metrics, capture, efalnetfs and fuse')
  subdir('tests')
endif
