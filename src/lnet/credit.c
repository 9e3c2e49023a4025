/* Credits: how many requests a link and a port may have in their transport at once. */
#include "lnet/internal.h"

/* Responses and pings take none, so that requests stuck at a peer never hold them up. */
static bool needs_credit(const struct lnet_header *header)
{
    return lnet_header_is_request(header) && lnet_request_portal(header) != PING_PORTAL;
}

static bool has_own_credit(const struct lnet_link *link)
{
    return link->in_flight < link->port->ni->tunables.peer_credits;
}

/* Every link may have one, however many of the port's credits stalled peers hold. */
static bool has_port_credit(const struct lnet_link *link)
{
    return link->port->in_flight < link->port->credits || link->in_flight == 0;
}

static void send_on_credit(struct lnet_link *link, struct lnet_message *message)
{
    message->holds_credit = true;
    link->port->in_flight++;
    link->in_flight++;
    if (link->in_flight > link->most_in_flight)
        link->most_in_flight = link->in_flight;
    link->port->ni->transport->send(link, message);
}

static void update_lists(struct lnet_link *link)
{
    struct lnet_port *port = link->port;

    if (cds_list_empty(&link->backlog)) {
        list_leave(&link->backlogged_node);
        list_leave(&link->ready_node);
    } else if (link->in_flight == 0) {
        list_leave(&link->ready_node);
        cds_list_add(&link->ready_node, &port->ready);
    } else if (has_own_credit(link)) {
        list_join(&link->ready_node, &port->ready);
    }
}

APART static void await_credit(struct lnet_link *link, struct lnet_message *message)
{
    struct lnet_port *port = link->port;

    port->owner->incidents[LNET_CREDIT_AWAITED]++;
    link->traffic.incidents[LNET_CREDIT_AWAITED]++;
    lnet_message_enter(port->owner, message, LNET_PHASE_CREDIT);
    cds_list_add_tail(&message->node, &link->backlog);
    list_join(&link->backlogged_node, &port->backlogged);
    update_lists(link);
    worker_timer_ensure(port->worker, &port->sweep, LNET_SWEEP_INTERVAL);
}

void lnet_credit_send(struct lnet_link *link, struct lnet_message *message)
{
    if (!needs_credit(&message->header))
        link->port->ni->transport->send(link, message);
    else if (cds_list_empty(&link->backlog) && has_own_credit(link) && has_port_credit(link))
        send_on_credit(link, message);
    else
        await_credit(link, message);
}

void lnet_credit_return(struct lnet_link *link, struct lnet_message *message)
{
    struct lnet_port *port = link->port;

    if (!message->holds_credit)
        return;
    message->holds_credit = false;
    link->in_flight--;
    port->in_flight--;
    if (!cds_list_empty(&port->backlogged)) {
        update_lists(link);
        worker_flush_soon(port->worker, &port->drain);
    }
}

/* One message from each ready link in turn. */
static void drain(struct flush *flush)
{
    struct lnet_port *port = CONTAINER_OF(flush, struct lnet_port, drain);

    while (!cds_list_empty(&port->ready)) {
        struct lnet_link *link = cds_list_first_entry(&port->ready, struct lnet_link, ready_node);

        if (!has_port_credit(link))
            return;
        list_pop(&port->ready);
        struct lnet_message *message = lnet_list_message(list_pop(&link->backlog));

        lnet_message_enter(port->owner, message, LNET_NO_PHASE);
        send_on_credit(link, message);
        if (!has_own_credit(link))
            list_leave(&link->ready_node);
        update_lists(link);
    }
}

void lnet_link_reroute_backlog(struct lnet_link *link)
{
    struct cds_list_head *node;

    while ((node = list_pop(&link->backlog)))
        lnet_message_undelivered(lnet_list_message(node), 0);
    update_lists(link);
}

static void expire_backlog(struct lnet_link *link)
{
    struct lnet_message *message;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(message, next, &link->backlog, node) {
        int status = lnet_message_overdue(message, link->port->owner, false);

        if (status) {
            cds_list_del(&message->node);
            lnet_message_sent(message, status);
        }
    }
    update_lists(link);
}

static void sweep(struct timer *timer)
{
    struct lnet_port *port = CONTAINER_OF(timer, struct lnet_port, sweep);
    struct lnet_link *link;
    struct lnet_link *next;

    cds_list_for_each_entry_safe(link, next, &port->backlogged, backlogged_node)
        expire_backlog(link);
    if (!cds_list_empty(&port->backlogged))
        worker_timer_ensure(port->worker, timer, LNET_SWEEP_INTERVAL);
}

void lnet_credits_init(struct lnet_port *port)
{
    CDS_INIT_LIST_HEAD(&port->backlogged);
    CDS_INIT_LIST_HEAD(&port->ready);
    port->drain.run = drain;
    port->sweep.run = sweep;
}
