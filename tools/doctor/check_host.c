/* The checks of this host, and the printed report. Each LND brings its own checks. */
#include "doctor/check.h"

#include "efalnetctl/tree.h"
#include "lnet/lnd_list.h"

static void check_config(struct report *report, const struct host_facts *host)
{
    if (host->config.status)
        report_error(report, "configuration", &host->config.error,
                     "correct the file, or name the daemon's with --config", "%s does not load",
                     host->config_path);
    else if (host->config_is_absent && host->daemon.status == 0)
        report_skip(report, "configuration",
                    "there is no %s; if the daemon was given another file, name it with --config",
                    host->config_path);
    else if (host->config_is_absent)
        report_ok(report, "configuration", "there is no %s, so the defaults hold",
                  host->config_path);
    else
        report_ok(report, "configuration", "%s loads%s%s", host->config_path,
                  *host->config_note ? "; " : "", host->config_note);
}

static void check_daemon(struct report *report, const struct host_facts *host)
{
    if (daemon_is_up(host))
        report_ok(report, "daemon", "efalnetd answers, as process %d", host->pid);
    else if (daemon_is_down(host))
        report_fail(report, "daemon",
                    (struct advice){"it was not started, a failure below stopped it, or it has "
                                    "another socket",
                                    "systemctl start efalnetd, and see journalctl -u efalnetd; or "
                                    "give --socket"},
                    "efalnetd is not running");
    else
        report_error(report, "daemon", &host->daemon.error, "see journalctl -u efalnetd",
                     "efalnetd cannot be asked");
}

static void check_lnd(struct report *report, const struct host_facts *host,
                      const struct lnet_lnd *lnd)
{
    if (lnd->doctor && lnd->doctor->check_host) {
        lnd->doctor->check_host(report, host);
        return;
    }
    for (unsigned i = 0; i < host->interface_count; i++) {
        if (net_type(host->interfaces[i].net) == lnd->net_type)
            check_interface(report, &host->interfaces[i]);
    }
}

void check_host(struct report *report, const struct host_facts *host)
{
    check_config(report, host);
    check_daemon(report, host);
    for (size_t i = 0; i < lnd_count; i++)
        check_lnd(report, host, lnds[i]);
    for (size_t i = 0; i < lnd_count; i++) {
        if (lnds[i]->doctor && lnds[i]->doctor->check_known_peers)
            lnds[i]->doctor->check_known_peers(report, host);
    }
    check_router(report, host);
}

void report_print(const struct report *report, FILE *stream)
{
    const json_t *check;
    size_t index;

    json_array_foreach(report->checks, index, check) {
        const char *result = text_in(check, "result");

        fprintf(stream, "%-8s %-14s %s\n", strcmp(result, "failed") == 0 ? "FAILED" : result,
                text_in(check, "check"), text_in(check, "finding"));
        if (json_object_get(check, "cause"))
            fprintf(stream, "%23s %s\n%23s %s\n", "cause:", text_in(check, "cause"),
                    "remedy:", text_in(check, "remedy"));
    }
    fprintf(stream, "\n%u ok, %u skipped, %u with a warning, %u failed\n",
            report->counts[RESULT_OK], report->counts[RESULT_SKIPPED],
            report->counts[RESULT_WARNING], report->counts[RESULT_FAILED]);
}
