# Wireshark loads every Lua file in this folder, if it was installed under the same prefix.
install_data('efalnet.lua', install_dir: get_option('libdir') / 'wireshark' / 'plugins')
dissector = meson.current_source_dir() / 'efalnet.lua'
