/*
 * Finds the address behind a NID, on the control thread. A large NID holds it. A small one holds
 * half of its host's IPv4 address, and that host gives the rest in the answer to a ping over TCP.
 */
#include "lnd/efa/internal.h"
#include "lnet/peer/pinger.h"

static void report(struct efa_letter *letter)
{
    efa_letter_deliver(letter, efa_handshake_located);
}

static void conclude(struct efa_letter *letter, const char *fault)
{
    letter->fault = fault;
    if (fault)
        report(letter);
    else
        efa_letter_await_handle(letter, report);
}

static void ping_ended(struct lnet_node *node, const struct lnet_query *query, int status,
                       const struct ping *ping)
{
    struct efa_letter *letter = query->context;

    (void)node;
    if (status) {
        conclude(letter, "its host does not answer the ping on tcp0 that finds a small NID; "
                         "both hosts must lie in one /16");
        return;
    }
    for (uint32_t i = 0; i < ping->count; i++) {
        const struct ping_interface *interface = &ping->interfaces[i];

        if (interface->has_address && nid_equal(&interface->nid, &letter->peer)) {
            letter->address = interface->address;
            conclude(letter, NULL);
            return;
        }
    }
    conclude(letter, "its host has no such NID; ping the host on tcp0 to see those that it has");
}

static const struct nid *own_ipv4_nid(const struct lnet_node *node)
{
    for (unsigned i = 0; i < lnet_node_ni_count(node); i++) {
        const struct nid *nid = &node->nis[i]->nid;

        if (nid_net(nid) == net_make(NET_TYPE_TCP, 0) && !nid_is_large(nid))
            return nid;
    }
    return NULL;
}

static void ask_host(struct efa_letter *letter)
{
    struct lnet_node *node = letter->ni->lnet.node;
    const struct nid *own = own_ipv4_nid(node);

    if (!own) {
        conclude(letter, "a small NID is found over tcp0 and IPv4, which this node lacks");
        return;
    }
    struct lnet_query query = {.target = *own,
                               .asker = &letter->ni->lnet,
                               .urgent = true,
                               .done = ping_ended,
                               .context = letter};

    memcpy(query.target.address + 2, letter->peer.address, 2);
    if (lnet_pinger_ask(node, &query))
        conclude(letter, "the ping that finds a small NID could not be sent");
}

static void locate(struct task *task)
{
    struct efa_letter *letter = efa_task_letter(task);
    const struct lnet_ni *ni = &letter->ni->lnet;

    if (!letter->ni->manager.channel.qp) {
        conclude(letter, EFA_STOPPED);
    } else if (nid_equal(&letter->peer, &ni->nid)) {
        letter->address = ni->address;
        conclude(letter, NULL);
    } else if (nid_is_large(&letter->peer)) {
        letter->address = efa_address_of_large_nid(&letter->peer);
        conclude(letter, NULL);
    } else {
        ask_host(letter);
    }
}

void efa_letter_locate(struct efa_letter *letter)
{
    worker_post(efa_control(letter->ni), &letter->task, locate);
}
