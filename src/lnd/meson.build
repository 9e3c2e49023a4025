subdir('common')
subdir('lo')

# The folder of each listed LND declares a dependency of the same name.
lnd_list_file = meson.project_source_root() / 'efalnetd/lnds.def'
lnd_list_source = files('../../efalnetd/lnds.c')
listed_lnds = [lo]
foreach line : import('fs').read(lnd_list_file).split('\n')
  if line.startswith('LND(')
    lnd_name = line.substring(4, -1)
    subdir(lnd_name)
    listed_lnds += get_variable(lnd_name)
  endif
endforeach

lnds = declare_dependency(
  link_with: static_library('lnds', lnd_list_source, dependencies: listed_lnds),
  dependencies: listed_lnds)
