#include "system/fault/support.h"

struct daemon_options dual_options(unsigned workers, const char *global)
{
    static unsigned host;
    const char *address = loopback_address(++host);

    return (struct daemon_options){
        .host = host,
        .yaml = text_of("net:\n"
                        "- {net type: tcp, local NI(s): [{interfaces: {0: '%s'}}]}\n"
                        "- {net type: efa, local NI(s): [{interfaces: {0: '%s'}}]}\n"
                        "global: {discovery: false, %s}\n"
                        "efalnetd: {workers: %u, nids: large, accept_port: 9988, accept: all}\n",
                        address, efa_device_name(address), global, workers),
    };
}

struct daemon *dual_start(unsigned workers, const char *global)
{
    return daemon_start(dual_options(workers, global));
}

struct client *client_on(struct daemon *daemon, const char *net)
{
    struct client *client = client_open(daemon);

    client->nid = daemon_nid(daemon, net);
    return client;
}

int64_t rule_counter(const struct daemon *daemon, const char *key)
{
    return number_at(json_at(daemon_ask(daemon, "fault show", ""), "fault/0"), key);
}
