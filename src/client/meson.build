version_script = meson.current_source_dir() / 'libefalnet.map'
efalnet_library = shared_library('efalnet',
  'blocking.c', 'call.c', 'callers.c', 'client.c', 'commands.c', 'compound.c', 'connection.c',
  'error.c', 'events.c', 'fifo.c', 'get_file.c', 'inbox.c', 'large_entry.c', 'large_transfer.c',
  'lazy.c', 'nid.c', 'offer.c', 'poll_fd.c', 'queue.c', 'reconnect.c', 'region.c', 'request.c',
  'saved.c', 'served_file.c', 'service.c', 'shared_memory.c', 'slots.c', 'staging.c', 'wait.c',
  include_directories: [public_include, source_include],
  dependencies: wire,
  link_args: '-Wl,--version-script=' + version_script,
  link_depends: version_script,
  version: '1.1.0',
  install: true)
libefalnet = declare_dependency(link_with: efalnet_library, include_directories: public_include)

install_headers('../../include/efalnet.h')
install_headers('../../include/efalnet/protocol.h', subdir: 'efalnet')
import('pkgconfig').generate(
  name: 'efalnet',
  description: 'Send and receive LNet messages through efalnetd',
  libraries: ['-L${libdir}', '-lefalnet'])
