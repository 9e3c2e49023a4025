#include "network.h"

#include <unistd.h>

struct daemon *node_prepare(struct node node)
{
    const char *yaml = "net:\n";

    for (const char *const *interface = node.interfaces; *interface; interface++) {
        const char *name = strchr(*interface, ' ');

        yaml = text_of("%s  - {net type: %.*s, local NI(s): [{interfaces: {0: '%s'}}]}\n", yaml,
                       (int)(name - *interface), *interface, name + 1);
    }
    yaml = text_of("%sefalnetd: {workers: 2, %s%s}\n%s\n", yaml,
                   node.space ? "" : text_of("accept_port: %d, ", UNPRIVILEGED_PORT),
                   node.settings ? node.settings : "", node.sections ? node.sections : "");
    return daemon_prepare((struct daemon_options){
        .yaml = yaml,
        .prefix = node.space ? WORDS("nsenter", text_of("--net=/proc/%d/fd/%d", getpid(),
                                                        node.space->descriptor))
                             : NULL,
    });
}

struct daemon *node_start(struct node node)
{
    struct daemon *daemon = node_prepare(node);

    daemon_restart(daemon);
    return daemon;
}

const char *tcp_at(unsigned host)
{
    return text_of("tcp %s", loopback_address(host));
}

const char *efa_at(unsigned host)
{
    return text_of("efa soft:%s", loopback_address(host));
}

const char *o2ib_at(unsigned host)
{
    return text_of("o2ib soft:%s", loopback_address(host));
}

json_t *node_interface(const struct daemon *node, size_t index)
{
    json_t *nets = json_at(daemon_show(node, "net show"), "net");

    for (size_t i = 1; i < json_array_size(nets); i++) {
        json_t *interfaces = json_at(json_array_get(nets, i), "local NI(s)");

        if (index < json_array_size(interfaces))
            return json_array_get(interfaces, index);
        index -= json_array_size(interfaces);
    }
    return NULL;
}

const char *node_nid(const struct daemon *node, size_t index)
{
    return text_at(node_interface(node, index), "nid");
}

json_t *node_peers(const struct daemon *node)
{
    return json_at(daemon_show(node, "peer show"), "peer");
}

json_t *node_peer_ni(const struct daemon *node, const char *nid)
{
    json_t *peers = node_peers(node);
    json_t *peer;
    json_t *interface;
    size_t i;
    size_t j;

    json_array_foreach(peers, i, peer) {
        json_array_foreach(json_at(peer, "peer ni"), j, interface) {
            if (strcmp(text_at(interface, "nid"), nid) == 0)
                return interface;
        }
    }
    return NULL;
}

int64_t node_health_of(const struct daemon *node, const char *nid)
{
    return number_at(node_peer_ni(node, nid), "health stats/health value");
}

size_t node_connections(const struct daemon *node, const char *state)
{
    json_t *connections = json_at(daemon_show(node, "conn show"), "conn");
    json_t *connection;
    size_t count = 0;
    size_t i;

    json_array_foreach(connections, i, connection)
        count += !state || strcmp(text_at(connection, "state"), state) == 0;
    return count;
}
