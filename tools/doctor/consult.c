/* Facts from a daemon that answers. */
#include "doctor/gather.h"

#include <errno.h>

json_t *ask_daemon(const struct examination *examination, const char *command,
                   const struct nid *nid)
{
    json_t *request =
        json_pack("{s:s, s:s*}", "command", command, "nid", nid ? nid_text(nid).text : NULL);

    return ask_daemon_with(examination, request);
}

json_t *ask_daemon_with(const struct examination *examination, json_t *request)
{
    char *text = json_dumps(request, JSON_COMPACT);
    char *reply = NULL;
    json_t *answer = text && efalnet_control(examination->net, text, &reply) >= 0
                         ? json_loads(reply, 0, NULL)
                         : NULL;

    free(reply);
    free(text);
    json_decref(request);
    return answer;
}

struct nid nid_in(const json_t *object, const char *key)
{
    struct nid nid;

    return nid_parse(text_in(object, key), &nid) ? (struct nid){0} : nid;
}

static void read_interface(struct host_facts *host, const json_t *shown)
{
    struct nid nid = nid_in(shown, "nid");
    struct interface_facts *interface =
        host_add_interface(host, text_in(shown, "interface"), nid_net(&nid));
    const json_t *worker;
    size_t index;

    interface->nid = nid;
    interface->up = json_is_true(json_object_get(shown, "up"));
    interface->can_read = true; /* or the daemon would not have it */
    interface->numa_node = (int)integer_in(shown, "numa node");
    host->small_nids |= nid_needs_metadata(&nid);
    json_array_foreach(json_object_get(shown, "cpus"), index, worker) {
        cpu_set_t cpus = {0};

        for (size_t i = 0; i < json_array_size(worker); i++)
            CPU_SET(json_integer_value(json_array_get(worker, i)), &cpus);
        interface_place_worker(interface, &cpus);
    }
}

static void ask_for_missing(struct examination *examination)
{
    json_t *answer = ask_daemon(examination, "net missing", NULL);
    const json_t *shown;
    size_t index;

    json_array_foreach(json_object_get(answer, "missing"), index, shown) {
        net_id net = 0;

        net_parse(text_in(shown, "net"), &net);
        struct interface_facts *interface =
            host_add_interface(&examination->host, text_in(shown, "interface"), net);

        interface->found.status =
            FAIL(&interface->found.error, -ENODEV, "%s", text_in(shown, "cause"));
    }
    json_decref(answer);
}

static void ask_for_peers(struct examination *examination)
{
    json_t *answer = ask_daemon(examination, "peer show", NULL);
    const json_t *peers = json_object_get(answer, "peer");

    examination->host.peers = calloc(json_array_size(peers) + 1, sizeof *examination->host.peers);
    for (size_t i = 0; examination->host.peers && i < json_array_size(peers); i++) {
        const json_t *interfaces = json_object_get(json_array_get(peers, i), "peer ni");
        struct known_peer *node = host_add_peer(&examination->host, json_array_size(interfaces));

        for (size_t j = 0; j < node->count; j++)
            node->nids[j] = nid_in(json_array_get(interfaces, j), "nid");
    }
    json_decref(answer);
}

/* The daemon may have been started with another file than ours. */
static void ask_for_settings(struct examination *examination)
{
    json_t *answer = ask_daemon(examination, "export", NULL);
    const struct config usual = config_default();
    int port = (int)config_lnd_setting(&usual, "accept_port");

    if (answer && json_unpack(answer, "{s?{s?i}}", "efalnetd", "accept_port", &port) == 0)
        examination->host.port = (uint16_t)port;
    if (answer)
        examination->host.is_router = json_object_get(answer, "routing") != NULL;
    json_decref(answer);
}

static int ask_for_process(struct examination *examination)
{
    struct host_facts *host = &examination->host;
    json_t *answer = ask_daemon(examination, "process show", NULL);
    const json_t *process = json_object_get(answer, "process");
    const json_t *shown;
    size_t index;

    if (!answer)
        return -EPROTO;
    host->pid = (int)integer_in(process, "pid");
    host->memlock = integer_in(process, "memlock");
    host->pinned = integer_in(process, "pinned");
    host->interfaces_are_configured =
        json_is_true(json_object_get(process, "interfaces configured"));
    json_array_foreach(json_object_get(process, "interfaces"), index, shown)
        read_interface(host, shown);
    json_decref(answer);
    return 0;
}

void consult_daemon(struct examination *examination, const char *socket_path)
{
    struct outcome *daemon = &examination->host.daemon;

    daemon->status = efalnet_open(socket_path, &examination->net);
    if (daemon->status == 0)
        daemon->status = ask_for_process(examination);
    if (daemon->status) {
        error_format(&daemon->error, "%s", efalnet_error());
        efalnet_close(examination->net);
        examination->net = NULL;
        return;
    }
    ask_for_settings(examination);
    ask_for_missing(examination);
    ask_for_peers(examination);
}
