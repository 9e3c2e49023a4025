#include "doctor/judge.h"
#include "efalnetctl/tree.h"

#include <ctype.h>
#include <stdarg.h>

static const char *const result_names[RESULTS] = {"ok", "skipped", "warning", "failed"};

/* Names of files, interfaces and programs are others' text, and need not be UTF-8. */
static json_t *printable(const char *text)
{
    char copy[1024];

    if (!text)
        return NULL;
    snprintf(copy, sizeof copy, "%s", text);
    for (char *c = copy; *c; c++) {
        if (!isprint((unsigned char)*c))
            *c = '?';
    }
    return json_string(copy);
}

static void add(struct report *report, const char *check, enum result result, struct advice advice,
                const char *finding)
{
    report->counts[result]++;
    json_array_append_new(report->checks,
                          json_pack("{s:s, s:s, s:o, s:o*, s:o*}", "check", check, "result",
                                    result_names[result], "finding", printable(finding), "cause",
                                    printable(advice.cause), "remedy", printable(advice.remedy)));
}

#define ADD_FORMATTED(result, advice)                          \
    do {                                                       \
        char finding[1024];                                    \
        va_list arguments;                                     \
        va_start(arguments, format);                           \
        vsnprintf(finding, sizeof finding, format, arguments); \
        va_end(arguments);                                     \
        add(report, check, result, advice, finding);           \
    } while (0)

void report_ok(struct report *report, const char *check, const char *format, ...)
{
    ADD_FORMATTED(RESULT_OK, (struct advice){0});
}

void report_skip(struct report *report, const char *check, const char *format, ...)
{
    ADD_FORMATTED(RESULT_SKIPPED, (struct advice){0});
}

void report_warn(struct report *report, const char *check, struct advice advice, const char *format,
                 ...)
{
    ADD_FORMATTED(RESULT_WARNING, advice);
}

void report_fail(struct report *report, const char *check, struct advice advice, const char *format,
                 ...)
{
    ADD_FORMATTED(RESULT_FAILED, advice);
}

void report_error(struct report *report, const char *check, const struct error *error,
                  const char *remedy, const char *format, ...)
{
    struct error parts = *error;
    char *divide = strstr(parts.text, "; ");
    const struct advice advice = {parts.text, divide ? divide + 2 : remedy};

    if (divide)
        *divide = '\0';
    ADD_FORMATTED(RESULT_FAILED, advice);
}

void report_print(const struct report *report, FILE *stream)
{
    const json_t *verdict;
    size_t index;

    json_array_foreach(report->checks, index, verdict) {
        const char *result = text_in(verdict, "result");

        fprintf(stream, "%-8s %-14s %s\n", strcmp(result, "failed") == 0 ? "FAILED" : result,
                text_in(verdict, "check"), text_in(verdict, "finding"));
        if (json_object_get(verdict, "cause"))
            fprintf(stream, "%23s %s\n%23s %s\n", "cause:", text_in(verdict, "cause"),
                    "remedy:", text_in(verdict, "remedy"));
    }
    fprintf(stream, "\n%u ok, %u skipped, %u with a warning, %u failed\n",
            report->counts[RESULT_OK], report->counts[RESULT_SKIPPED],
            report->counts[RESULT_WARNING], report->counts[RESULT_FAILED]);
}
