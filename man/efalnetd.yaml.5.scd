efalnetd.yaml(5) "efalnetd"

# NAME

efalnetd.yaml - the configuration of efalnetd

# SYNOPSIS

_/etc/efalnetd/efalnetd.yaml_

# DESCRIPTION

*efalnetd*(8) reads this file when it starts, and again on *systemctl reload efalnetd*.

; markdown configuration.md

# SEE ALSO

*efalnetctl*(1), *efalnetd*(8)

The pages named _\*.md_ are in _share/doc/efalnetd_, under _/usr_ or the prefix of the installation.
