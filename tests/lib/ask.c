/* What a running daemon, or /proc, says of it. */
#include "harness.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

static const char *request_of(const char *command, const char *keys)
{
    return text_of("{\"command\": \"%s\"%s}", command, keys);
}

int control_status(struct efalnet *net, const char *command, const char *keys)
{
    char *reply;
    int status = efalnet_control(net, request_of(command, keys), &reply);

    free(reply);
    return status;
}

json_t *control_ask(struct efalnet *net, const char *command, const char *keys)
{
    char *reply;

    MUST(efalnet_control(net, request_of(command, keys), &reply));
    return json_parse(keep(reply, free));
}

json_t *daemon_ask(const struct daemon *daemon, const char *command, const char *keys)
{
    struct efalnet *net = daemon_open(daemon);
    json_t *reply = control_ask(net, command, keys);

    handle_close(net);
    return reply;
}

json_t *daemon_show(const struct daemon *daemon, const char *command)
{
    return daemon_ask(daemon, command, ", \"verbose\": 4");
}

const char *daemon_nid_text(const struct daemon *daemon, const char *net)
{
    json_t *nets = json_at(daemon_show(daemon, "net show"), "net");
    size_t index = 0;

    while (strcmp(text_at(nets, text_of("%zu/net type", index)), net) != 0)
        index++;
    return text_at(nets, text_of("%zu/local NI(s)/0/nid", index));
}

struct efalnet_nid daemon_nid(const struct daemon *daemon, const char *net)
{
    struct efalnet_nid nid;

    MUST(efalnet_nid_parse(daemon_nid_text(daemon, net), &nid));
    return nid;
}

int64_t statistic(const struct daemon *daemon, const char *key)
{
    return number_at(json_at(daemon_show(daemon, "stats show"), "statistics"), key);
}

unsigned shared_mappings(const struct daemon *daemon)
{
    return occurrences(file_read(text_of("/proc/%d/maps", daemon->process->pid), NULL),
                       "/memfd:efalnet");
}

size_t open_descriptors(const struct daemon *daemon)
{
    glob_t found;

    cr_assert_eq(glob(text_of("/proc/%d/fd/*", daemon->process->pid), 0, NULL, &found), 0);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}
