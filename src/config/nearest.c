#include "config/nearest.h"

#include <ctype.h>
#include <string.h>

#define COMPARED_MAX 48 /* letters; no key is longer */

/* Levenshtein's, with one row of the table. */
static size_t distance(const char *a, const char *b)
{
    size_t length = strnlen(b, COMPARED_MAX);
    size_t row[COMPARED_MAX + 1];

    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; a[i]; i++) {
        size_t diagonal = row[0]++;

        for (size_t j = 0; j < length; j++) {
            size_t replaced =
                diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]));

            diagonal = row[j + 1];
            row[j + 1] = MIN(replaced, 1 + MIN(row[j], diagonal));
        }
    }
    return row[length];
}

void nearest_consider(struct nearest *nearest, const char *const *words)
{
    for (; words && *words; words++) {
        size_t apart = distance(*words, nearest->wanted);

        if (!nearest->word || apart < nearest->distance) {
            nearest->word = *words;
            nearest->distance = apart;
        }
    }
}

bool nearest_is_close(const struct nearest *nearest)
{
    return nearest->distance <= 1 + strlen(nearest->word) / 4;
}
