efalnetd = executable('efalnetd', 'daemon.c', 'main.c',
  dependencies: control,
  link_args: whole_program_link_args,
  install: true)
