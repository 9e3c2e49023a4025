efalnetctl(1) "efalnetd"

# NAME

efalnetctl - watch, change and test an LNet node that efalnetd runs

# SYNOPSIS

*efalnetctl* [*--socket* _PATH_] [*--json*] _COMMAND_

# DESCRIPTION

*efalnetctl* talks to *efalnetd*(8) through its socket. A command that Lustre's *lnetctl* has takes the same options and prints
the same YAML keys. Options may appear anywhere on the line. The keys of the output are described in _efalnetctl.md_, _check.md_ and _reference/counters.md_.

# OPTIONS

; options efalnetctl

; commands efalnetctl

# ENVIRONMENT

*EFALNET_SOCKET*
	The daemon's socket, unless *--socket* is given.

# EXIT STATUS

0 on success, 1 on failure and 2 on wrong usage, with the cause on standard error.

# SEE ALSO

*efalnet*(3), *efalnetd.yaml*(5), *efalnetd*(8)

The pages named _\*.md_ are in _share/doc/efalnetd_, under _/usr_ or the prefix of the installation.
