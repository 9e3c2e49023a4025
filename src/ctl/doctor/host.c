/* Facts about this host: from the daemon if it answers, and else by doing what it would do. */
#include "tcp/host.h"
#include "ctl/doctor/gather.h"
#include "tcp/socket.h"
#include "verbs/device.h"

#include <errno.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

json_t *ask_daemon(const struct examination *examination, const char *command,
                   const struct nid *nid)
{
    json_t *request =
        json_pack("{s:s, s:s*}", "command", command, "nid", nid ? nid_text(nid).text : NULL);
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

static struct nid nid_in(const json_t *object, const char *key)
{
    struct nid nid;

    return nid_parse(text_in(object, key), &nid) ? (struct nid){0} : nid;
}

/* Beyond the limit, which no daemon reaches, it takes the place of the last. */
static struct interface_facts *add_interface(struct host_facts *host, const char *name, net_id net)
{
    host->interface_count = MIN(host->interface_count + 1, INTERFACES_MAX);
    struct interface_facts *interface = &host->interfaces[host->interface_count - 1];

    *interface = (struct interface_facts){
        .net = net,
        .software = verbs_software_address(name) != NULL,
        .numa_node = -1,
        .far_cpu = -1,
        .listen_status = NOT_TRIED,
    };
    snprintf(interface->name, sizeof interface->name, "%s", name);
    return interface;
}

/* Notes a worker that may run on these cores, if none of them is near the device. */
static void place_worker(struct interface_facts *device, const cpu_set_t *cpus)
{
    int first = -1;

    for (int cpu = 0; cpu < CPU_SETSIZE && device->numa_node >= 0; cpu++) {
        if (!CPU_ISSET(cpu, cpus))
            continue;
        if (system_cpu_is_on_node(cpu, device->numa_node))
            return;
        first = first < 0 ? cpu : first;
    }
    if (device->far_cpu < 0)
        device->far_cpu = first;
}

static struct known_peer *add_known(struct examination *examination, size_t count)
{
    struct known_peer *node = &examination->host.peers[examination->host.peer_count++];

    node->nids = calloc(count + 1, sizeof *node->nids);
    node->count = node->nids ? count : 0;
    return node;
}

/* With the daemon up. */

static void read_interface(struct host_facts *host, const json_t *shown)
{
    struct nid nid = nid_in(shown, "nid");
    struct interface_facts *interface =
        add_interface(host, text_in(shown, "interface"), nid_net(&nid));
    const json_t *worker;
    size_t index;

    interface->nid = nid;
    interface->up = json_is_true(json_object_get(shown, "up"));
    interface->can_read = true; /* or the daemon would not have it */
    interface->numa_node = (int)integer_in(shown, "numa node");
    host->small_nids |= nid_is_small_efa(&nid);
    json_array_foreach(json_object_get(shown, "cpus"), index, worker) {
        cpu_set_t cpus = {0};

        for (size_t i = 0; i < json_array_size(worker); i++)
            CPU_SET(json_integer_value(json_array_get(worker, i)), &cpus);
        place_worker(interface, &cpus);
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
            add_interface(&examination->host, text_in(shown, "interface"), net);

        interface->found.status =
            FAIL(&interface->found.error, -ENODEV, "%s", text_in(shown, "cause"));
        system_device_node(interface);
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
        struct known_peer *node = add_known(examination, json_array_size(interfaces));

        for (size_t j = 0; j < node->count; j++)
            node->nids[j] = nid_in(json_array_get(interfaces, j), "nid");
    }
    json_decref(answer);
}

/* The daemon may have been started with another file than ours. */
static void ask_for_port(struct examination *examination)
{
    json_t *answer = ask_daemon(examination, "export", NULL);
    int port = config_default().accept_port;

    if (answer && json_unpack(answer, "{s?{s?i}}", "efalnetd", "accept_port", &port) == 0)
        examination->host.port = (uint16_t)port;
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
    json_array_foreach(json_object_get(process, "interfaces"), index, shown)
        read_interface(host, shown);
    json_decref(answer);
    return 0;
}

static void consult_daemon(struct examination *examination, const char *socket_path)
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
    ask_for_port(examination);
    ask_for_missing(examination);
    ask_for_peers(examination);
}

/* With the daemon down. */

static void try_device(const struct config *config, struct interface_facts *device)
{
    struct verbs_device *opened;
    cpu_set_t cpus = {0};

    device->found.status = verbs_device_open(device->name, &opened, &device->found.error);
    if (!device->software)
        system_device_node(device);
    if (device->found.status)
        return;
    device->up = true;
    device->can_read = verbs_device_info(opened)->can_read;
    device->numa_node = verbs_device_info(opened)->numa_node;
    verbs_device_close(opened);
    for (size_t i = 0; i < config->cpu_count; i++)
        CPU_SET(config->cpus[i], &cpus);
    if (config->cpu_count == 0)
        sched_getaffinity(0, sizeof cpus, &cpus);
    place_worker(device, &cpus);
}

static void try_address(const struct config *config, struct tcp_host *links,
                        struct interface_facts *interface)
{
    struct tcp_address address;

    interface->found.status =
        tcp_host_resolve(links, interface->name, config->nids == CONFIG_NIDS_LARGE, &address,
                         &interface->found.error);
    if (interface->found.status)
        return;
    interface->up = tcp_host_is_up(links, &address);
    interface->nid = nid_make(interface->net, address.bytes, address.family == AF_INET ? 4 : 16);

    int listener = tcp_socket_listen(&interface->nid, config->accept_port);
    interface->listen_status = MIN(listener, 0);
    if (listener >= 0) {
        close(listener);
        return;
    }
    /* Without the privilege, bind() does not say whether the port is taken as well. */
    system_port_holder(&interface->nid, config->accept_port, interface->port_holder,
                       sizeof interface->port_holder);
}

/* `links` is NULL if the host's network interfaces cannot be listed. */
static void list_interfaces(struct examination *examination, struct tcp_host *links)
{
    const struct config *config = &examination->config;
    struct host_facts *host = &examination->host;
    char names[CONFIG_EFA_NIS_MAX][VERBS_NAME_MAX];
    struct error error;

    for (size_t i = 0; i < config->ni_count; i++)
        add_interface(host, config->nis[i].interface, config->nis[i].net);
    if (!config->finds_nis)
        return;
    if (links && host->config.status == 0 &&
        tcp_host_default_interface(links, names[0], sizeof names[0], &error) == 0)
        add_interface(host, names[0], net_make(NET_TYPE_TCP, 0));
    for (size_t i = 0, count = verbs_device_list(names, CONFIG_EFA_NIS_MAX); i < count; i++)
        add_interface(host, names[i], net_make(NET_TYPE_EFA, 0));
}

static void try_interfaces(struct examination *examination)
{
    struct host_facts *host = &examination->host;
    struct worker idle = {0};
    struct tcp_host *links = NULL;
    struct outcome listed;
    bool has_efa = false;
    bool has_ipv6 = false;

    rcu_thread_begin();
    if ((listed.status = worker_init(&idle, 0, 0, &listed.error)) == 0)
        listed.status = tcp_host_open(&idle, NULL, NULL, &links, &listed.error);
    list_interfaces(examination, links);
    for (unsigned i = 0; i < host->interface_count; i++) {
        struct interface_facts *interface = &host->interfaces[i];

        if (interface_is_efa(interface))
            try_device(&examination->config, interface);
        else if (links)
            try_address(&examination->config, links, interface);
        else
            interface->found = listed;
        has_efa |= interface_is_efa(interface);
        has_ipv6 |= nid_is_large(&interface->nid);
    }
    host->small_nids = has_efa && !has_ipv6 && examination->config.nids != CONFIG_NIDS_LARGE;
    tcp_host_close(links);
    worker_destroy(&idle);
    rcu_thread_end();
}

static void copy_configured_peers(struct examination *examination)
{
    const struct config *config = &examination->config;

    examination->host.peers = calloc(config->peer_count + 1, sizeof *examination->host.peers);
    for (size_t i = 0; examination->host.peers && i < config->peer_count; i++) {
        struct known_peer *node = add_known(examination, config->peers[i].nid_count);

        for (size_t j = 0; j < node->count; j++)
            node->nids[j] = config->peers[i].nids[j];
    }
}

/* Either way. */

static void load_config(struct examination *examination, const char *path)
{
    struct host_facts *host = &examination->host;

    host->config_path = path ? path : CONFIG_DEFAULT_PATH;
    host->config.status = config_load(host->config_path, &examination->config, &host->config.error);
    if (host->config.status)
        examination->config = config_default();
    host->config_is_absent = host->config.status == -ENOENT && !path;
    if (host->config_is_absent)
        host->config.status = 0;
    host->config_note = examination->config.note;
    host->port = examination->config.accept_port;
    host->workers = examination->config.workers;
}

void gather_host(struct examination *examination, const char *config_path, const char *socket_path)
{
    struct host_facts *host = &examination->host;

    load_config(examination, config_path);
    consult_daemon(examination, socket_path);
    if (!examination->net) {
        host->memlock = memlock_limit();
        try_interfaces(examination);
        copy_configured_peers(examination);
    }
    host->kernel = system_kernel();
    if (host_tcp0(host))
        host->prefix_length = system_prefix_length(&host_tcp0(host)->nid);
}

void examination_end(struct examination *examination)
{
    for (size_t i = 0; i < examination->host.peer_count; i++)
        free(examination->host.peers[i].nids);
    free(examination->host.peers);
    config_free(&examination->config);
    efalnet_close(examination->net);
}
