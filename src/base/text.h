/* Text that quotes others: a peer, a file, a program's name. */
#pragma once

#include <ctype.h>

/* Replaces control characters, so that the text cannot add a line or control a terminal. */
static inline void text_hide_controls(char *text)
{
    for (; *text; text++)
        if (iscntrl((unsigned char)*text))
            *text = '?';
}
