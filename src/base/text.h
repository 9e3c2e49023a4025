/* Text that quotes others: a peer, a file, a program's name. */
#pragma once

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* Replaces control characters, so that the text cannot add a line or control a terminal. */
static inline void text_hide_controls(char *text)
{
    int expected = 0; /* further bytes of a character in UTF-8 */

    for (unsigned char *at = (unsigned char *)text; *at; at++) {
        if (at[0] == 0xc2 && (at[1] & 0xe0) == 0x80) /* U+0080 to U+009F */
            at[0] = at[1] = '?';
        if ((*at & 0xc0) != 0x80)
            expected = (*at >= 0xc2) + (*at >= 0xe0) + (*at >= 0xf0);
        else if (expected)
            expected--;
        else if (*at < 0xa0)
            *at = '?';
        if (iscntrl(*at))
            *at = '?';
    }
}

/* Adds an item to a list in words. What does not fit is cut off. */
static inline void text_append(char *list, size_t size, const char *separator, const char *item)
{
    size_t length = strlen(list);

    snprintf(list + length, size - length, "%s%s", length ? separator : "", item);
}
