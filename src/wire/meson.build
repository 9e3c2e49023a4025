wire_library = static_library('wire',
  'header.c', 'nid.c', 'nid_pattern.c', 'ping.c',
  c_args: whole_program_args,
  include_directories: [source_include, public_include],
  pic: true) # the shared client library links it
wire = declare_dependency(
  link_with: wire_library,
  include_directories: [source_include, public_include])
