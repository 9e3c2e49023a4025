/*
 * Finds the address behind a NID, on the control thread. A large NID holds it. A small one holds
 * half of its host's IPv4 address, and that host gives the rest in the answer to a ping over TCP.
 */
#include "lnd/common/small_nid.h"
#include "lnd/efa/cm.h"
#include "lnd/efa/efa.h"
#include "lnet/peer/pinger.h"

#include <errno.h>

static void report(struct efa_cm_work *work)
{
    efa_cm_to_worker(work, efa_handshake_resolved);
}

static void finish(struct efa_cm_work *work, const char *cause)
{
    work->cause = cause;
    if (cause)
        report(work);
    else
        efa_cm_await_ah(work, report);
}

static void ping_host(struct efa_cm_work *work);

static void ping_ended(struct lnet_node *node, const struct lnet_query *query, int status,
                       const struct ping *ping)
{
    struct efa_cm_work *work = query->context;

    (void)node;
    if (status == -ECOMM && !work->is_ping_repeated) {
        work->is_ping_repeated = true; /* the host's LNet has stopped, and may be back by now */
        ping_host(work);
        return;
    }
    if (status) {
        finish(work, "its host does not answer the ping on tcp0 that finds a small NID; "
                     "check that LNet runs there, and that both hosts lie in one /16");
        return;
    }
    for (uint32_t i = 0; i < ping->count; i++) {
        const struct ping_interface *interface = &ping->interfaces[i];

        if (interface->has_metadata && nid_equal(&interface->nid, &work->peer)) {
            work->address = efa_metadata_decode(interface->metadata, ping->big_endian);
            finish(work, NULL);
            return;
        }
    }
    finish(work, "its host has no such NID; ping the host on tcp0 to see those that it has");
}

bool efa_find_host(const struct lnet_node *node, const struct nid *nid, struct nid *host)
{
    for (unsigned i = 0; i < lnet_node_ni_count(node) && !nid_is_large(nid); i++) {
        const struct nid *own = &node->nis[i]->nid;

        if (nid_is_ipv4_on_tcp0(own)) {
            *host = small_nid_host(own, nid);
            return true;
        }
    }
    return false;
}

static void ping_host(struct efa_cm_work *work)
{
    struct lnet_node *node = work->ni->lnet.node;
    struct lnet_query query = {
        .asker = &work->ni->lnet, .class = LNET_QUERY_URGENT, .done = ping_ended, .context = work};

    if (!efa_find_host(node, &work->peer, &query.target)) {
        finish(work, "a small NID is found over tcp0 and IPv4, which this node lacks");
        return;
    }
    if (lnet_pinger_ask(node, &query))
        finish(work, "the ping that finds a small NID could not be sent");
}

static void resolve(struct task *task)
{
    struct efa_cm_work *work = efa_cm_of_task(task);
    const struct lnet_ni *ni = &work->ni->lnet;

    if (!work->ni->manager.channel.qp) {
        finish(work, EFA_STOPPED);
    } else if (nid_equal(&work->peer, &ni->nid)) {
        work->address = efa_ni_address(ni);
        finish(work, NULL);
    } else if (nid_is_large(&work->peer)) {
        work->address = efa_address_of_large_nid(&work->peer);
        finish(work, NULL);
    } else {
        ping_host(work);
    }
}

void efa_cm_resolve(struct efa_cm_work *work)
{
    worker_post(efa_control(work->ni), &work->task, resolve);
}
