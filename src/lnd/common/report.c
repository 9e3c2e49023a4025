#include "lnd/common/doctor.h"

#include "wire/header.h"

#include <ctype.h>
#include <inttypes.h>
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

void check_numa(struct report *report, const struct interface_facts *device)
{
    if (device->numa_node < 0)
        report_skip(report, "numa", "%s belongs to no NUMA node", device->name);
    else if (device->far_cpu >= 0)
        report_warn(report, "numa",
                    (struct advice){"'cpus' or the process's affinity keeps it there, so its "
                                    "traffic crosses between sockets",
                                    "leave 'cpus' out, or name cores of that node; lscpu lists "
                                    "them"},
                    "%s is on node %d, but core %d of its worker is not", device->name,
                    device->numa_node, device->far_cpu);
    else
        report_ok(report, "numa", "%s is on node %d, where its workers can run", device->name,
                  device->numa_node);
}

void check_memlock(struct report *report, const struct host_facts *host, unsigned devices,
                   int64_t at_start)
{
    const char *remedy = "set LimitMEMLOCK=infinity, as the packaged unit does, or ulimit -l "
                         "unlimited";
    const char *whose = daemon_is_up(host) ? "efalnetd" : "a daemon started from here";
    /* One that runs has its buffers, and needs room for a client's largest message. */
    int64_t needed = daemon_is_up(host) ? host->pinned + (int64_t)LNET_MTU * devices : at_start;

    if (host->memlock == MEMLOCK_UNLIMITED)
        report_ok(report, "memlock", "%s may pin any amount of memory", whose);
    else if (host->memlock < needed)
        report_fail(report, "memlock",
                    (struct advice){"the hard limit on locked memory is too low", remedy},
                    "%s may pin %" PRId64 " KiB, and needs %" PRId64, whose, host->memlock / 1024,
                    needed / 1024);
    else
        report_warn(report, "memlock",
                    (struct advice){"clients' regions count against it, once for each MR", remedy},
                    "%s may pin only %" PRId64 " KiB", whose, host->memlock / 1024);
}
