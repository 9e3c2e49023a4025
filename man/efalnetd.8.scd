efalnetd(8) "efalnetd"

# NAME

efalnetd - an LNet node in userspace, over AWS EFA, TCP and o2ib

# SYNOPSIS

*efalnetd* [*--config* _FILE_] [*--socket* _PATH_] [*--check*]

# DESCRIPTION

LNet is Lustre's network layer. *efalnetd* speaks the kernel's protocols on the wire, and gives local programs LNet's PUT and
GET through a Unix socket. It can also be an LNet router, as _routing.md_ describes. *efalnetfs*(1) reads Lustre files through it.

It stays in the foreground, and is usually run as the systemd service *efalnetd.service*. The operator's guide follows the
reference sections below.

# OPTIONS

; options efalnetd

# SIGNALS

*SIGTERM*, *SIGINT*
	Take no new clients, let transfers in flight finish, and exit with status 0. A router first lets its peers turn to other
	gateways, and a second signal cuts that short.

*SIGHUP*
	Read the configuration again. A file with an error is logged and changes nothing.

# ENVIRONMENT

*STATE_DIRECTORY*
	Where state is kept across restarts, unless the configuration names a folder.

*NOTIFY_SOCKET*, *WATCHDOG_USEC*, *JOURNAL_STREAM*
	Set by systemd, for its notifications, its watchdog and its journal.

# FILES

_/etc/efalnetd/efalnetd.yaml_
	The configuration. See *efalnetd.yaml*(5).

_/run/efalnetd/efalnetd.sock_
	Where clients connect.

_/var/lib/efalnetd_
	The state. With another *--socket* _PATH_, it is in _PATH.state_.

# EXIT STATUS

0 on success, 1 on failure and 2 on wrong usage.

# OPERATING

; markdown operating.md

# SEE ALSO

*efalnetctl*(1), *efalnet*(3), *efalnetd.yaml*(5)

The pages named _\*.md_ are in _share/doc/efalnetd_, under _/usr_ or the prefix of the installation.
