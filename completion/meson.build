completion = files('efalnetctl')
completion_directory = get_option('datadir') / 'bash-completion' / 'completions'
install_data(completion, install_dir: completion_directory)
# bash-completion loads the file that has the command's name.
install_symlink('efalnetd', pointing_to: 'efalnetctl', install_dir: completion_directory)
