#include "cluster.h"

#include "lib/users.h"

#include <string.h>

struct daemon *nodes[4];

struct daemon *start_with(const char *yaml)
{
    return daemon_start((struct daemon_options){
        .yaml = text_of("net:\n%s\n", yaml),
        .environment = WORDS(text_of("SYSFS_PATH=%s", scratch_path("sys"))),
    });
}

void start_node(unsigned number, const char *more)
{
    nodes[number] = start_with(text_of(NET("tcp", "127.1.0.%u") NET("efa", "soft:127.1.0.%u")
                                           NET("efa", "soft:127.1.1.%u") "%s",
                                       number, number, number, more));
}

void enter_cluster(void)
{
    enter_own_network();
    shell("ip rule add pref 2 lookup local; ip rule del pref 0");
}

static struct process *run_after(const char *const *prefix, const struct daemon *daemon,
                                 const char *line)
{
    const char *words[32] = {efalnetctl_path, "--socket", daemon->socket_path};
    char *rest = text_of("%s", line);

    for (size_t count = 3; rest;)
        words[count++] = strsep(&rest, " ");
    return process_run((struct command){.prefix = prefix, .words = words});
}

struct process *run_line(const struct daemon *daemon, const char *line)
{
    return run_after(NULL, daemon, line);
}

void must_run(const struct daemon *daemon, const char *line)
{
    process_expect(run_line(daemon, line), 0);
}

/* The capability lets it into the build and scratch folders. The daemon goes by its user. */
struct process *run_as_user(const char *line)
{
    become(ALICE, ALICE, ALICE); /* or skips */
    become_root();
    return run_after(WORDS("setpriv", text_of("--reuid=%d", ALICE), text_of("--regid=%d", ALICE),
                           "--clear-groups", "--pdeathsig=keep", "--inh-caps=+dac_override",
                           "--ambient-caps=+dac_override"),
                     nodes[1], line);
}

void serve_selftest(unsigned number)
{
    process_await(ctl_start(nodes[number], WORDS("selftest", "--serve")), "serving");
}

json_t *report_of(struct process *check)
{
    cr_assert_neq(*process_output(check, NULL), '\0', "%s", process_errors(check));
    json_t *report = json_parse(process_output(check, NULL));

    process_expect(check, json_is_true(json_at(report, "ok")) ? 0 : 1);
    return report;
}

static const char *text_or_hyphen(json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "-";
}

const char *outliers_of(json_t *report, const char *result)
{
    const char *list = "";
    json_t *outlier;
    size_t index;

    json_array_foreach(json_at(report, "outlier"), index, outlier) {
        cr_assert(*text_at(outlier, "why") && *text_at(outlier, "remedy"));
        if (strcmp(text_at(outlier, "result"), result) == 0)
            list = text_of("%s%s%s %s %s %s", list, *list ? "; " : "", text_at(outlier, "cause"),
                           text_at(outlier, "node"), text_or_hyphen(outlier, "local nid"),
                           text_or_hyphen(outlier, "peer nid"));
    }
    return list;
}
