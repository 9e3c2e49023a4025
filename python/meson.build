# This is for the packages. Python does not look under other prefixes, where pip installs it.
if get_option('prefix') != '/usr'
  subdir_done()
endif

import('python').find_installation('python3').install_sources(
  'efalnet/__init__.py', 'efalnet/_connection.py', 'efalnet/_core.py', 'efalnet/_library.py',
  'efalnet/_objects.py', 'efalnet/aio.py', 'efalnet/blocking.py', 'efalnet/py.typed',
  pure: true,
  subdir: 'efalnet')
