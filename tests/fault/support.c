#include "fault/support.h"

#include <stdio.h>
#include <stdlib.h>

struct daemon_options node_options(unsigned workers, const char *global)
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

struct daemon *node_start(unsigned workers, const char *global)
{
    return daemon_start(node_options(workers, global));
}

struct client *client_on(struct daemon *daemon, const char *net)
{
    struct client *client = client_open(daemon);

    client->nid = daemon_nid(daemon, net);
    return client;
}

json_t *ask(const struct daemon *daemon, const char *format, ...)
{
    char request[512];
    char *reply;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(request, sizeof request, format, arguments);
    va_end(arguments);
    for (char *quote = request; (quote = strchr(quote, '\''));)
        *quote = '"';

    struct efalnet *net = daemon_open(daemon);
    MUST(efalnet_control(net, request, &reply));
    handle_close(net);
    return json_parse(keep(reply, free));
}

int64_t rule_counter(const struct daemon *daemon, const char *key)
{
    return number_at(json_at(ask(daemon, "{'command': 'fault show'}"), "fault/0"), key);
}
