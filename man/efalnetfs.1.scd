efalnetfs(1) "efalnetd"

# NAME

efalnetfs - read Lustre files with no kernel module

# SYNOPSIS

*efalnetfs* [_OPTION_...] *ls* [*-l*] _SOURCE_++
*efalnetfs* [_OPTION_...] *stat* _SOURCE_++
*efalnetfs* [_OPTION_...] *cat* _SOURCE_++
*efalnetfs* [_OPTION_...] *cp* [*-r*] _SOURCE_ _DEST_++
*efalnetfs* [_OPTION_...] *mount* _SOURCE_ _DIR_++
*mount -t efalnetfs* [*-o* _OPTIONS_] _SOURCE_ _DIR_

# DESCRIPTION

; markdown files.md

# SEE ALSO

*efalnetd*(8), *efalnetctl*(1), *fstab*(5)
