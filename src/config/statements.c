#include "config/statements.h"

#include "config/nid_range.h"

#include <ctype.h>

#define STATEMENT_ENDS ";\n\r"

char *value_statements(struct value value)
{
    const char *text = value_text(value);

    if (text && strlen(text) > STATEMENTS_SIZE_MAX)
        value_refuse(value, "it may have at most %u characters", STATEMENTS_SIZE_MAX);
    if (!text || !value_is_present(value))
        return NULL;
    char *copy = value_allocate(value, strlen(text) + 1, 1);

    for (char *to = copy; to && *text; text++) {
        if (*text == '#')
            text += strcspn(text, STATEMENT_ENDS) - 1;
        else if (strchr(STATEMENT_ENDS, *text))
            *to++ = ';';
        else
            *to++ = (char)(isspace((unsigned char)*text) ? ' ' : *text);
    }
    return copy;
}

char *text_take_statement(char **text)
{
    if (*text)
        *text += strspn(*text, "; ");
    return *text && **text ? strsep(text, ";") : NULL;
}

char *text_take_item(char **text, const char *separators)
{
    char *item = *text ? *text + strspn(*text, separators) : NULL;

    if (!item || !*item)
        return NULL;
    char *end = item + range_item_length(item, separators);

    *text = *end ? end + 1 : end;
    *end = '\0';
    return item;
}
