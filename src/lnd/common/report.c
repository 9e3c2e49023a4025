#include "lnd/common/doctor.h"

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

void report_missing(struct report *report, const char *check,
                    const struct interface_facts *interface)
{
    report_error(report, check, &interface->found.error,
                 "bring it up, or correct the configuration", "%s is missing from %s",
                 interface->name, net_text(interface->net).text);
}

void check_interface(struct report *report, const struct interface_facts *interface)
{
    if (interface->found.status)
        report_missing(report, "interface", interface);
    else if (interface->up)
        report_ok(report, "interface", "%s is up as %s", interface->name,
                  nid_text(&interface->nid).text);
    else
        report_fail(report, "interface",
                    (struct advice){"it has lost its link or its address",
                                    "see ip address, and bring it up"},
                    "%s is down", interface->name);
}
