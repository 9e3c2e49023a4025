#include "lnd/tcp/ni.h"

#include "lnd/tcp/connection.h"
#include "lnd/tcp/descriptor.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

size_t tcp_ni_hello(const struct tcp_ni *ni, const struct nid *peer, uint32_t version,
                    uint32_t type, uint8_t *bytes)
{
    struct socklnd_hello hello = {
        .version = version,
        .sender = ni->lnet.nid,
        .receiver = *peer,
        .pid = LNET_PID,
        .incarnation = ni->incarnation,
        .type = type,
    };

    return socklnd_hello_encode(&hello, bytes);
}

/* A close would put these bytes at risk, although their messages count as sent. */
static void note_pending_output(struct lnd_peer *peer, void *pending)
{
    struct tcp_connection *connection;

    cds_list_for_each_entry(connection, &tcp_peer_of(peer)->connections, node)
        *(bool *)pending |=
            tcp_connection_has_output(connection) ||
            (connection->outstanding && tcp_socket_progress(connection->descriptor).outstanding);
}

static bool is_busy(struct lnet_ni_queue *queue)
{
    bool pending = false;

    lnet_ni_queue_for_each_peer(queue, note_pending_output, &pending);
    return pending;
}

static void stop(struct lnet_ni *ni)
{
    tcp_acceptor_close(&tcp_ni_of(ni)->acceptor);
    lnet_ni_call_queues(ni, tcp_queue_stop);
}

static void destroy(struct lnet_ni *ni)
{
    tcp_acceptor_close(&tcp_ni_of(ni)->acceptor);
    for (unsigned i = 0; i < ni->queue_count; i++)
        tcp_queue_destroy(tcp_queue_of(ni->queues[i]));
    free(tcp_ni_of(ni));
}

static const char *const accept_choices[] = {"secure", "all", NULL};

const struct lnet_lnd tcp_lnd = {
    .net_type = NET_TYPE_TCP,
    .title = "TCP",
    .tunables =
        {
            [TCP_CONNS_PER_PEER] = {"conns_per_peer", 1, 0, 127, .zero_is_initial = true},
            [TCP_TIMEOUT] = {"timeout", TCP_SOCKET_TIMEOUT / SECOND, 0, 86400,
                             .option = "sock_timeout"},
            [TCP_TOS] = {"tos", .high = UINT8_MAX},
        },
    .settings =
        {
            [TCP_ACCEPT_PORT] = {"accept_port", 988, 1, UINT16_MAX, .takes_restart = true,
                                 .module = "lnet", .option = "accept_port"},
            [TCP_ACCEPT] = {"accept", .choices = accept_choices, .takes_restart = true,
                            .module = "lnet", .option = "accept"},
            [TCP_FALLBACK] = {"tcp_fallback", true, .is_flag = true},
        },
    .kernel_module = "ksocklnd",
    .nid_names_interface = true,
    .shares_interface = true,
    .finder = &tcp_finder,
    .check_name = tcp_check_name,
    .open = tcp_open,
    .rank = LND_RANK_LOW,
    .fallback_key = "tcp_fallback",
    .doctor = &tcp_doctor,

    .peer_size = sizeof(struct tcp_peer),
    .holds_senders_back = true,
    .open_peer = tcp_peer_open,
    .send = tcp_peer_send,
    .resume = tcp_receive_resume,
    .probe = tcp_peer_probe,
    .housekeep = tcp_peer_housekeep,
    .leave_peer = tcp_peer_leave,
    .describe = tcp_peer_describe,
    .interrupt = tcp_peer_interrupt,
    .disconnect = tcp_peer_disconnect,
    .reset_counters = tcp_peer_reset_counters,
    .is_busy = is_busy,
    .stop = stop,
    .destroy = destroy,
};

struct nid tcp_nid_of(net_id net, const struct netif_address *address)
{
    return nid_make(net, address->bytes, address->family == AF_INET6 ? 16 : 4);
}

int tcp_ni_open(struct lnet_node *node, const struct lnet_ni_options *options,
                const struct tcp_options *tcp_options, struct lnet_ni **ni, struct error *error)
{
    const struct netif_address *address = &tcp_options->address;
    struct tcp_ni *made = calloc(1, sizeof *made);

    if (!made)
        return FAIL(error, -ENOMEM, "out of memory");
    lnet_ni_init(&made->lnet, node, &tcp_lnd, options);
    made->lnet.nid = tcp_nid_of(options->net, address);
    made->lnet.link = *address;
    made->options = *tcp_options;
    made->incarnation = lnet_node_new_epoch(node);

    int status = tcp_acceptor_open(made, error);
    if (status == 0)
        status = lnet_ni_create_queues(&made->lnet, options->workers, tcp_queue_create, error);
    if (status == 0)
        status = lnet_ni_add(&made->lnet, error);
    if (status) {
        destroy(&made->lnet);
        return status;
    }
    *ni = &made->lnet;
    return 0;
}
