/* A port's table of links, and their life from the first message until they fall idle. */
#include "base/cache.h"
#include "lnet/internal.h"
#include "lnet/peer.h"

#include <errno.h>
#include <stdlib.h>

#define LINKS_PER_PORT_MAX 65536U
#define ADMITTED_LINKS_MAX 49152U
#define TEND_INTERVAL SECOND

static struct worker *control_loop(const struct lnet_link *link)
{
    return &link->port->ni->node->control->loop;
}

static struct lnet_link *table_link(const struct rcu_table_node *node)
{
    return CONTAINER_OF(node, struct lnet_link, table_node);
}

static bool leads_to(const struct rcu_table_node *node, const void *peer)
{
    return nid_equal(&table_link(node)->peer, peer);
}

APART struct lnet_link *lnet_link_look_up(struct lnet_port *port, const struct nid *peer)
{
    struct rcu_table_node *node =
        rcu_table_find(port->links, lnet_hash_nid(port->ni->node, peer), leads_to, peer);

    return node ? port->recent_links[nid_slot(peer)] = table_link(node) : NULL;
}

static void report_opened(struct task *task)
{
    struct lnet_link *link = CONTAINER_OF(task, struct lnet_link, opened);

    lnet_peer_link_changed(link->port->ni, &link->peer, true);
}

COLD struct lnet_link *lnet_link_open(struct lnet_port *port, const struct nid *peer)
{
    const struct lnet_transport *transport = port->ni->transport;
    struct lnet_link *link =
        port->link_count < LINKS_PER_PORT_MAX ? cache_lines_alloc(transport->link_size) : NULL;

    if (!link)
        return NULL;
    link->port = port;
    link->peer = *peer;
    link->peers_removed =
        atomic_load_explicit(&port->ni->node->peers_removed, memory_order_relaxed);
    CDS_INIT_LIST_HEAD(&link->backlog);
    transport->open_link(link);
    rcu_table_add(port->links, lnet_hash_nid(port->ni->node, peer), &link->table_node);
    port->link_count++;
    worker_timer_ensure(port->worker, &port->tend, TEND_INTERVAL);
    worker_post(control_loop(link), &link->opened, report_opened);
    return link;
}

struct lnet_link *lnet_link_admit(struct lnet_port *port, const struct nid *peer)
{
    return port->link_count < ADMITTED_LINKS_MAX ? lnet_link_get(port, peer)
                                                 : lnet_link_find(port, peer);
}

static void free_link(struct task *task)
{
    struct lnet_link *link = CONTAINER_OF(task, struct lnet_link, closed);
    struct lnet_ni *ni = link->port->ni;

    lnet_peer_link_changed(ni, &link->peer, false);
    if (ni->transport->close_link)
        ni->transport->close_link(link);
    free(link);
}

/* Only the port's worker reads its table, so the link needs no grace period. */
static void close_link(struct lnet_link *link)
{
    struct lnet_port *port = link->port;

    if (port->ni->transport->leave_link)
        port->ni->transport->leave_link(link);
    rcu_table_remove(port->links, &link->table_node);
    port->link_count--;
    port->recent_links[nid_slot(&link->peer)] = NULL;
    lnet_traffic_add(&port->closed_traffic, &link->traffic);
    worker_post(control_loop(link), &link->closed, free_link);
}

void lnet_port_for_each_link(struct lnet_port *port, void (*visit)(struct lnet_link *, void *),
                             void *context)
{
    struct rcu_table_cursor cursor;
    struct rcu_table_node *node = rcu_table_first(port->links, &cursor);

    while (node) {
        struct lnet_link *link = table_link(node);

        node = rcu_table_next(port->links, &cursor); /* first, since a closed link is soon freed */
        visit(link, context);
    }
}

static void tend_link(struct lnet_link *link, void *unused)
{
    (void)unused;
    if (!link->port->ni->transport->tend(link) && link->held == 0)
        close_link(link);
}

static void tend_links(struct timer *timer)
{
    struct lnet_port *port = CONTAINER_OF(timer, struct lnet_port, tend);

    lnet_port_for_each_link(port, tend_link, NULL);
    if (port->link_count)
        worker_timer_ensure(port->worker, timer, TEND_INTERVAL);
}

static void close_any_link(struct lnet_link *link, void *unused)
{
    (void)unused;
    close_link(link);
}

static void leave_worker(struct lnet_port *port)
{
    worker_timer_cancel(&port->tend);
    worker_timer_cancel(&port->sweep);
    worker_flush_cancel(&port->drain);
}

void lnet_port_close_links(struct lnet_port *port)
{
    lnet_port_for_each_link(port, close_any_link, NULL);
    leave_worker(port);
}

static void interrupt_link(struct lnet_link *link, void *unused)
{
    const struct lnet_transport *transport = link->port->ni->transport;

    (void)unused;
    lnet_link_reroute_backlog(link);
    if (transport->interrupt)
        transport->interrupt(link);
}

void lnet_port_interrupt(struct lnet_port *port)
{
    lnet_port_for_each_link(port, interrupt_link, NULL);
}

int lnet_port_init(struct lnet_port *port, struct lnet_ni *ni, struct lnet_worker *owner,
                   struct error *error)
{
    *port = (struct lnet_port){
        .ni = ni,
        .owner = owner,
        .worker = &owner->loop,
        .links = rcu_table_create(),
        .tend.run = tend_links,
    };
    lnet_credits_init(port);
    ni->ports[ni->port_count++] = port;
    return port->links ? 0 : FAIL(error, -ENOMEM, "out of memory for a table of peers");
}

void lnet_port_destroy(struct lnet_port *port)
{
    leave_worker(port);
    if (port->links)
        rcu_table_destroy(port->links);
}
