/* The LND of docs/dev/adding-an-lnd.md. An interface's name is its address. It discards all. */
#include "lnd/common/doctor.h"
#include "lnet/diag/trace.h"

#include <stdlib.h>

#define NET_TYPE_GNI 13

enum gni_tunable {
    GNI_MAX_PAYLOAD,
};

extern const struct lnet_lnd gni_lnd;

static const char *check_name(const char *name)
{
    return name[strspn(name, "0123456789")] ? "expected a number, such as 7" : NULL;
}

static int create_queue(struct lnet_ni *ni, struct lnet_worker *owner, struct error *error)
{
    struct lnet_ni_queue *queue = calloc(1, sizeof *queue);

    return queue ? lnet_ni_queue_init(queue, ni, owner, error)
                 : FAIL(error, -ENOMEM, "out of memory");
}

static void destroy(struct lnet_ni *ni)
{
    for (unsigned i = 0; i < ni->queue_count; i++) {
        lnet_ni_queue_destroy(ni->queues[i]);
        free(ni->queues[i]);
    }
    free(ni);
}

static int open_ni(struct lnet_node *node, const struct lnet_ni_options *options,
                   struct lnet_ni **opened, struct error *error)
{
    struct lnet_ni *ni = malloc(sizeof *ni);

    if (!ni)
        return FAIL(error, -ENOMEM, "out of memory");
    lnet_ni_init(ni, node, &gni_lnd, options);
    ni->nid =
        nid_from_small((uint64_t)options->net << 32 | (uint32_t)strtoul(ni->interface, NULL, 10));

    int status = lnet_ni_create_queues(ni, options->workers, create_queue, error);
    if (status == 0)
        status = lnet_ni_add(ni, error);
    if (status)
        destroy(ni);
    else
        *opened = ni;
    return status;
}

static void send_message(struct lnd_peer *peer, struct lnet_message *message)
{
    bool fits = message->header.payload_length <= peer->queue->ni->tunables.lnd[GNI_MAX_PAYLOAD];

    if (fits)
        lnet_trace_header(peer, LNET_OUTGOING, &message->header);
    lnet_message_sent(message, fits ? 0 : -EMSGSIZE);
}

static void check_host(struct report *report, const struct host_facts *host)
{
    for (unsigned i = 0; i < host->interface_count; i++) {
        if (net_type(host->interfaces[i].net) == NET_TYPE_GNI)
            report_warn(report, "gni", (struct advice){"it has no network", "use another LND"},
                        "interface %s discards its messages", host->interfaces[i].name);
    }
}

static const struct lnd_doctor doctor = {.check_host = check_host};

const struct lnet_lnd gni_lnd = {
    .net_type = NET_TYPE_GNI,
    .title = "GNI",
    .peer_size = sizeof(struct lnd_peer),
    .tunables = {[GNI_MAX_PAYLOAD] = {"max_payload", .initial = 1024, .low = 1, .high = LNET_MTU}},
    .check_name = check_name,
    .open = open_ni,
    .rank = LND_RANK_MEDIUM,
    .doctor = &doctor,
    .send = send_message,
    .destroy = destroy,
};
