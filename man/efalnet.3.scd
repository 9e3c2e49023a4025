efalnet(3) "efalnetd"

# NAME

efalnet - send and receive LNet messages through efalnetd

# SYNOPSIS

*#include <efalnet.h>*

Compile and link with *pkg-config --cflags --libs efalnet*.

# DESCRIPTION

; markdown api.md

# DECLARATIONS

; header efalnet.h

# SEE ALSO

*efalnetctl*(1), *efalnetd*(8)

The pages named _\*.md_ are in _share/doc/efalnetd_, under _/usr_ or the prefix of the installation.
