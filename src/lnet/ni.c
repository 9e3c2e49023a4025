/* Local interfaces, from their set-up until removal.c takes them away. */
#include "lnet/internal.h"
#include "lnet/peer.h"
#include "lnet/region.h"

#include <errno.h>
#include <stdio.h>

void lnet_ni_init(struct lnet_ni *ni, struct lnet_node *node,
                  const struct lnet_transport *transport, const struct lnet_ni_options *options)
{
    *ni = (struct lnet_ni){
        .transport = transport,
        .node = node,
        .tunables = options->tunables,
        .numa_node = -1,
    };
    snprintf(ni->interface, sizeof ni->interface, "%s", options->interface);
}

int lnet_ni_create_ports(struct lnet_ni *ni, uint64_t workers,
                         int (*create)(struct lnet_ni *, struct lnet_worker *, struct error *),
                         struct error *error)
{
    int status = 0;

    for (unsigned i = 0; i < ni->node->settings.workers && status == 0; i++) {
        if (workers >> i & 1)
            status = create(ni, &ni->node->workers[i], error);
    }
    return status;
}

static void share_credits(struct lnet_ni *ni)
{
    for (unsigned i = 0; i < ni->port_count; i++)
        ni->ports[i]->credits = MAX(ni->tunables.credits / ni->port_count, 1);
}

void lnet_ni_tune(struct lnet_ni *ni, const struct lnet_tunables *tunables)
{
    lnet_node_pause(ni->node);
    ni->tunables = *tunables;
    share_credits(ni);
    lnet_node_resume(ni->node);
}

int lnet_ni_add(struct lnet_ni *ni, struct error *error)
{
    struct lnet_node *node = ni->node;
    const struct lnet_ni *twin = lnet_node_find_ni(node, &ni->nid);

    if (twin)
        return FAIL(error, -EEXIST, "%s and %s would both be %s; configure only one of them",
                    twin->interface, ni->interface, nid_text(&ni->nid).text);
    ni->index = lnet_node_ni_count(node);
    if (ni->index == LNET_NIS_MAX)
        return FAIL(error, -ENOSPC, "a node has at most %u interfaces", LNET_NIS_MAX - 1);
    int status = lnet_regions_join(ni, error);
    if (status)
        return status;

    share_credits(ni);
    atomic_store_explicit(&ni->up, true, memory_order_relaxed);
    node->nis[ni->index] = ni;
    atomic_store_explicit(&node->ni_count, ni->index + 1, memory_order_release);
    lnet_peers_interfaces_changed(node, true);
    return 0;
}

struct port_call {
    struct lnet_port *port;
    void (*function)(struct lnet_port *);
};

static void run_port_call(void *argument)
{
    const struct port_call *call = argument;

    call->function(call->port);
}

void lnet_ni_call_ports(struct lnet_ni *ni, void (*function)(struct lnet_port *))
{
    for (unsigned i = 0; i < ni->port_count; i++)
        worker_call(ni->ports[i]->worker, run_port_call,
                    &(struct port_call){ni->ports[i], function});
}

void lnet_ni_set_up(struct lnet_ni *ni, bool up)
{
    if (lnet_ni_is_up(ni) == up || ni->failed)
        return;
    atomic_store_explicit(&ni->up, up, memory_order_relaxed);
    lnet_peers_interfaces_changed(ni->node, false);
    if (!up)
        lnet_ni_call_ports(ni, lnet_port_interrupt);
}

void lnet_ni_fail(struct lnet_ni *ni, const char *cause)
{
    if (!ni->failed)
        log_error("%s (%s) is out of use: %s", nid_text(&ni->nid).text, ni->interface, cause);
    lnet_ni_set_up(ni, false);
    ni->failed = true;
    if (ni->node->failure_watcher)
        worker_timer_ensure(&ni->node->control->loop, ni->node->failure_watcher, 0);
}

struct disconnection {
    struct lnet_port *port;
    const struct nid *peer;
    unsigned count;
};

static void disconnect_link(struct lnet_link *link, void *argument)
{
    struct disconnection *disconnection = argument;

    disconnection->count += link->port->ni->transport->disconnect(link);
}

static void disconnect_port(void *argument)
{
    struct disconnection *disconnection = argument;
    struct lnet_link *link;

    if (!disconnection->peer)
        lnet_port_for_each_link(disconnection->port, disconnect_link, disconnection);
    else if ((link = lnet_link_find(disconnection->port, disconnection->peer)))
        disconnect_link(link, disconnection);
}

unsigned lnet_ni_disconnect(struct lnet_ni *ni, const struct nid *peer)
{
    struct disconnection disconnection = {.peer = peer};

    for (unsigned i = 0; i < ni->port_count && ni->transport->disconnect; i++) {
        disconnection.port = ni->ports[i];
        worker_call(ni->ports[i]->worker, disconnect_port, &disconnection);
    }
    return disconnection.count;
}

struct lnet_port *lnet_ni_port(const struct lnet_ni *ni, const struct nid *peer)
{
    unsigned sum = 0;

    /* A plain sum deals consecutive addresses out evenly, where a hash would make clumps. */
    for (size_t i = 0; i < sizeof peer->address; i++)
        sum += peer->address[i];
    return ni->ports[sum % ni->port_count];
}

struct lnet_port *lnet_ni_port_on(const struct lnet_ni *ni, const struct lnet_worker *worker)
{
    for (unsigned i = 0; i < ni->port_count; i++) {
        if (ni->ports[i]->owner == worker)
            return ni->ports[i];
    }
    return NULL;
}

struct lnet_ni *lnet_node_find_ni(const struct lnet_node *node, const struct nid *nid)
{
    for (unsigned i = 0; i < lnet_node_ni_count(node); i++) {
        if (nid_equal(&node->nis[i]->nid, nid))
            return node->nis[i];
    }
    return NULL;
}
