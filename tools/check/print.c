/* The report for a terminal. It stays short however large the cluster is. */
#include "check/cluster.h"

#define ROWS_OF_A_CAUSE 5
#define LINE_WIDTH 80
#define INDENT "    "

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

/* Breaks the text at spaces. */
static void print_wrapped(const char *label, const char *text)
{
    int column = printf("%s", label);

    while (*text) {
        int length = (int)strcspn(text, " ");

        if (column + 1 + length > LINE_WIDTH)
            column = printf("\n" INDENT) - 1;
        else
            column += printf(" ");
        column += printf("%.*s", length, text);
        text += length + strspn(text + length, " ");
    }
    putchar('\n');
}

static int print_table(const struct column *columns, size_t count, const json_t *rows)
{
    if (json_array_size(rows) == 0)
        return EXIT_SUCCESS;
    int status = table_print(columns, count, rows);

    putchar('\n');
    return status;
}

static int print_paths(const json_t *paths)
{
    static const struct column columns[] = {
        {"NODE", "node"},
        {"LOCAL-NID", "local nid"},
        {"PEER-NID", "peer nid"},
        {"RTT-US", "round_trip_us"},
        {"MIB/S", "mib_per_second"},
        {"CAUSE", "cause"},
    };

    return print_table(columns, ARRAY_LENGTH(columns), paths);
}

static int print_nets(const json_t *nets)
{
    static const struct column columns[] = {
        {"NET", "net"},
        {"PATHS", "paths"},
        {"FAILED", "failed"},
        {"MEDIAN-RTT-US", "median_us"},
        {"MAX-RTT-US", "max_us"},
        {"MEDIAN-MIB/S", "median_mib_per_second"},
        {"MIN-MIB/S", "min_mib_per_second"},
    };

    return print_table(columns, ARRAY_LENGTH(columns), nets);
}

/* An object with a list for each cause, in the order of their first outliers. */
static json_t *group_by_cause(const json_t *outliers)
{
    json_t *groups = json_object();
    json_t *outlier;
    size_t index;

    json_array_foreach(outliers, index, outlier) {
        const char *cause = text_in(outlier, "cause");

        if (!json_object_get(groups, cause))
            json_object_set_new(groups, cause, json_array());
        json_array_append(json_object_get(groups, cause), outlier);
    }
    return groups;
}

static json_t *row_of(json_t *outlier)
{
    json_t *row = json_copy(outlier);

    if (strcmp(text_in(row, "result"), "failed") == 0)
        json_object_set_new(row, "result", json_string("FAILED"));
    if (json_object_get(row, "rails"))
        json_object_set_new(row, "rails",
                            json_sprintf("%s:%d/%d", text_in(row, "net"),
                                         (int)integer_in(row, "rails"),
                                         (int)integer_in(row, "usual rails")));
    if (json_is_null(json_object_get(row, "local nid")) && json_object_get(row, "interface"))
        json_object_set(row, "local nid", json_object_get(row, "interface"));
    return row;
}

static void print_legend(const json_t *group, size_t most_rows)
{
    const json_t *first = json_array_get(group, 0);
    char label[96];
    char text[512];

    if (json_array_size(group) > most_rows)
        snprintf(label, sizeof label, "%s (%zu in all, which -v lists):", text_in(first, "cause"),
                 json_array_size(group));
    else
        snprintf(label, sizeof label, "%s:", text_in(first, "cause"));
    snprintf(text, sizeof text, "%s. Remedy: %s.", text_in(first, "why"), text_in(first, "remedy"));
    print_wrapped(label, text);
}

static int print_outliers(const json_t *outliers, size_t most_rows)
{
    static const struct column columns[] = {
        {"RESULT", "result"},        {"CAUSE", "cause"},       {"NODE", "node"},
        {"LOCAL-NID", "local nid"},  {"PEER-NID", "peer nid"}, {"RTT-US", "round_trip_us"},
        {"MIB/S", "mib_per_second"}, {"RAILS", "rails"},
    };
    json_t *groups = group_by_cause(outliers);
    json_t *rows = json_array();
    const char *cause;
    json_t *group;

    json_object_foreach(groups, cause, group) {
        for (size_t i = 0; i < MIN(json_array_size(group), most_rows); i++)
            json_array_append_new(rows, row_of(json_array_get(group, i)));
    }
    int status = print_table(columns, ARRAY_LENGTH(columns), rows);

    json_object_foreach(groups, cause, group)
        print_legend(group, most_rows);
    if (json_object_size(groups))
        putchar('\n');
    json_decref(rows);
    json_decref(groups);
    return status;
}

static void print_totals(const json_t *report)
{
    const json_t *paths = json_object_get(report, "path");
    size_t nodes = (size_t)integer_in(report, "nodes");
    size_t working = 0;
    size_t measured = 0;
    const json_t *path;
    size_t index;
    char label[64];

    json_array_foreach(paths, index, path) {
        working += json_is_true(json_object_get(path, "ok"));
        measured += json_object_get(path, "mib_per_second") != NULL;
    }
    snprintf(label, sizeof label, "No bandwidth for %zu path%s:", working - measured,
             plural(working - measured));
    if (json_object_get(report, "no bandwidth"))
        print_wrapped(label, text_in(report, "no bandwidth"));
    if (nodes == 0)
        puts("The list has no node but this one.");
    else
        printf("%zu of %zu path%s to %zu node%s carried data, in %.1f s.\n", working,
               json_array_size(paths), plural(json_array_size(paths)), nodes, plural(nodes),
               json_real_value(json_object_get(report, "seconds")));
}

int print_report(const json_t *report, bool is_verbose)
{
    int status = is_verbose ? print_paths(json_object_get(report, "path")) : EXIT_SUCCESS;

    status |= print_nets(json_object_get(report, "net"));
    status |=
        print_outliers(json_object_get(report, "outlier"), is_verbose ? SIZE_MAX : ROWS_OF_A_CAUSE);
    print_totals(report);
    return status;
}
