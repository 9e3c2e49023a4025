/* The text in which the kernel's options `networks`, `ip2nets` and `routes` are written. */
#pragma once

#include "config/document.h"

#define STATEMENTS_SIZE_MAX 65536U

/* A copy for the functions below to cut up, without comments; or NULL. The caller frees it. */
char *value_statements(struct value value);

/* These cut off the next piece that is not empty, or return NULL. `*text` may be NULL. */
char *text_take_statement(char **text);
char *text_take_item(char **text, const char *separators); /* as range_item_length() finds it */
