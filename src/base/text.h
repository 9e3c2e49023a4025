/* Text that quotes others: a peer, a file, a program's name. */
#pragma once

#include <ctype.h>

/* Keeps it on one line, and from steering a terminal. */
static inline void text_hide_controls(char *text)
{
    for (; *text; text++)
        if (iscntrl((unsigned char)*text))
            *text = '?';
}
