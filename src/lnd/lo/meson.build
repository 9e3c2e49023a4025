lo_library = static_library('lo_lnd', 'lo.c', c_args: whole_program_args, dependencies: lnet)
lo = declare_dependency(link_with: lo_library, dependencies: lnet)
