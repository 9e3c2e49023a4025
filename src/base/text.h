/* Text that quotes others: a peer, a file, a program's name. */
#pragma once

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* Replaces control characters, so that the text cannot add a line or control a terminal. */
static inline void text_hide_controls(char *text)
{
    for (; *text; text++)
        if (iscntrl((unsigned char)*text))
            *text = '?';
}

/* Adds an item to a list in words. What does not fit is cut off. */
static inline void text_append(char *list, size_t size, const char *separator, const char *item)
{
    size_t length = strlen(list);

    snprintf(list + length, size - length, "%s%s", length ? separator : "", item);
}
