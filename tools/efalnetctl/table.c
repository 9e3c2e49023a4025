/* A list of objects as aligned columns. No cell is empty or holds a space, so awk can read it. */
#include "efalnetctl/ctl.h"

#include <ctype.h>
#include <string.h>

struct cell {
    char text[128];
};

static struct cell cell_of(const json_t *value)
{
    struct cell cell = {""};
    if (json_is_string(value)) {
        snprintf(cell.text, sizeof cell.text, "%s", json_string_value(value));
    } else if (json_is_real(value)) {
        snprintf(cell.text, sizeof cell.text, "%.1f", json_real_value(value));
    } else if (value && !json_is_null(value)) {
        char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
        snprintf(cell.text, sizeof cell.text, "%s", text ? text : "?");
        free(text);
    }
    for (char *c = cell.text; *c; c++)
        if (!isgraph((unsigned char)*c))
            *c = '_';
    return cell.text[0] ? cell : (struct cell){"-"};
}

/* 0 if there are rows, and none has the column. */
static int column_width(const struct column *column, const json_t *rows)
{
    size_t width = strlen(column->heading);
    bool used = json_array_size(rows) == 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *value = json_object_get(json_array_get(rows, i), column->key);
        struct cell cell = cell_of(value);
        used = used || value;
        width = MAX(width, strlen(cell.text));
    }
    return used ? (int)width : 0;
}

/* A NULL row is the headings. */
static void print_row(const struct column *columns, const int *widths, size_t count,
                      const json_t *row)
{
    int padding = 0;
    for (size_t i = 0; i < count; i++) {
        if (widths[i] == 0)
            continue;
        struct cell cell = cell_of(json_object_get(row, columns[i].key));
        const char *text = row ? cell.text : columns[i].heading;
        printf("%*s%s", padding, "", text);
        padding = widths[i] - (int)strlen(text) + 1;
    }
    putchar('\n');
}

int table_print(const struct column *columns, size_t count, const json_t *rows)
{
    int *widths = calloc(count, sizeof *widths);
    if (!widths)
        return FAILURE("out of memory");
    for (size_t i = 0; i < count; i++)
        widths[i] = column_width(&columns[i], rows);
    print_row(columns, widths, count, NULL);
    for (size_t i = 0; i < json_array_size(rows); i++)
        print_row(columns, widths, count, json_array_get(rows, i));
    free(widths);
    return EXIT_SUCCESS;
}
