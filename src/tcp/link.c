#include "tcp/link.h"

#include "tcp/connection.h"
#include "tcp/handshake.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

/* A frame of this size goes on a bulk connection. The kernel's min_bulk. */
#define BULK_FRAME_MIN 1024U

/* How long a link without connections remembers its peer's incarnation. */
#define REMEMBER_TIME (180 * SECOND)

/* How long connections stay open with no message on any of them. A kernel dials again. */
#define IDLE_MAX (900 * SECOND)

void tcp_link_complain(struct tcp_link *link, const char *format, ...)
{
    char text[256];
    va_list arguments;

    if (!log_allowed(&tcp_link_port(link)->log_limit, tcp_link_now(link)))
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_warning("%s to %s: %s", nid_text(&link->base.port->ni->nid).text,
                nid_text(&link->base.peer).text, text);
}

/* Ending a message can queue another, so these two first take theirs off the list. */

void tcp_messages_fail(struct cds_list_head *messages, int status)
{
    struct cds_list_head failed;
    struct cds_list_head *node;

    list_take_all(messages, &failed);
    while ((node = list_pop(&failed)))
        lnet_message_undelivered(CONTAINER_OF(node, struct lnet_message, node), status);
}

static void expire_waiting(struct tcp_link *link)
{
    struct cds_list_head unchecked;
    struct cds_list_head *node;

    list_take_all(&link->waiting, &unchecked);
    while ((node = list_pop(&unchecked))) {
        struct lnet_message *message = CONTAINER_OF(node, struct lnet_message, node);
        int status = lnet_message_overdue(message, link->base.port->owner, false);

        if (status)
            lnet_message_undelivered(message, status);
        else
            cds_list_add_tail(node, &link->waiting);
    }
}

void tcp_link_watch(struct tcp_link *link)
{
    struct tcp_port *port = tcp_link_port(link);

    list_join(&link->watched_node, &port->watched);
    worker_timer_ensure(port->base.worker, &port->sweep, LNET_SWEEP_INTERVAL);
}

static bool is_for_guest(const struct tcp_link *link, const struct lnet_header *header)
{
    return (header->destination_pid & SOCKLND_USER_PID) &&
           header->destination_pid != LNET_PID_ANY && tcp_ni_is_privileged(tcp_link_ni(link)) &&
           nid_equal(&header->destination, &link->base.peer);
}

static struct tcp_connection *find_guest(struct tcp_link *link, uint32_t pid)
{
    struct tcp_connection *connection;

    cds_list_for_each_entry(connection, &link->connections, node) {
        if (connection->state == TCP_APART && connection->guest_pid == pid)
            return connection;
    }
    return NULL;
}

static void assign(struct tcp_link *link, struct lnet_message *message)
{
    const struct lnet_header *header = &message->header;
    bool for_guest = is_for_guest(link, header);
    bool is_bulk = socklnd_head_size(link->version) + header->payload_length >= BULK_FRAME_MIN;
    struct tcp_connection *connection =
        for_guest ? find_guest(link, header->destination_pid)
                  : tcp_link_pick(link, is_bulk ? SOCKLND_BULK_OUT : SOCKLND_CONTROL);

    if (!connection && for_guest) {
        lnet_message_undelivered(message, -EHOSTUNREACH); /* a guest cannot be dialled */
    } else if (!connection) {
        if (message->phase != LNET_PHASE_QUEUED)
            lnet_message_enter(link->base.port->owner, message, LNET_PHASE_QUEUED);
        cds_list_add_tail(&message->node, &link->waiting);
    } else if (connection->version != SOCKLND_V4 &&
               (nid_is_large(&header->destination) || nid_is_large(&header->source))) {
        tcp_link_complain(link,
                          "a message from %s to %s cannot cross: socklnd V%u has no room for "
                          "a large NID; reach that network over IPv6",
                          nid_text(&header->source).text, nid_text(&header->destination).text,
                          connection->version);
        lnet_message_undelivered(message, -EAFNOSUPPORT);
    } else {
        tcp_send_enqueue(connection, message);
    }
}

static void flush_link(struct flush *flush)
{
    struct tcp_link *link = CONTAINER_OF(flush, struct tcp_link, flush);
    struct tcp_connection *connection;
    struct cds_list_head messages;
    struct cds_list_head *node;

    list_take_all(&link->waiting, &messages);
    while ((node = list_pop(&messages)))
        assign(link, CONTAINER_OF(node, struct lnet_message, node));
    cds_list_for_each_entry(connection, &link->connections, node) {
        if (tcp_connection_has_output(connection) && !connection->blocked)
            tcp_send_write(connection);
    }
    tcp_dial_consider(link);
    tcp_link_watch(link);
}

void tcp_link_open(struct lnet_link *base)
{
    struct tcp_link *link = tcp_link_of(base);

    CDS_INIT_LIST_HEAD(&link->connections);
    CDS_INIT_LIST_HEAD(&link->waiting);
    link->flush.run = flush_link;
    link->version = tcp_ni_default_version(tcp_link_ni(link));
    link->used_at = tcp_link_now(link);
}

/* It only queues, so LNet may call it from within any of our calls to LNet. */
void tcp_link_send(struct lnet_link *base, struct lnet_message *message)
{
    struct tcp_link *link = tcp_link_of(base);

    if (tcp_link_port(link)->stopped) {
        lnet_message_undelivered(message, -ESHUTDOWN);
        return;
    }
    link->used_at = tcp_link_now(link);
    cds_list_add_tail(&message->node, &link->waiting);
    tcp_link_flush_soon(link);
}

/* A host that has forgotten the connection answers any frame with a reset. */
void tcp_link_doubt(struct lnet_link *base)
{
    struct tcp_connection *connection;

    cds_list_for_each_entry(connection, &tcp_link_of(base)->connections, node) {
        if (connection->state == TCP_ACTIVE && !tcp_connection_has_output(connection)) {
            tcp_send_noop(connection, 0);
            return;
        }
    }
}

void tcp_link_interrupt(struct lnet_link *base)
{
    if (!tcp_port_of(base->port)->stopped)
        tcp_link_shut(tcp_link_of(base), -ENETDOWN, true);
}

/* As if the peer had closed them, so what it has sent is still read and ours goes on new ones. */
unsigned tcp_link_disconnect(struct lnet_link *base)
{
    struct tcp_connection *connection;
    unsigned count = 0;

    cds_list_for_each_entry(connection, &tcp_link_of(base)->connections, node)
        count += tcp_connection_is_open(connection);
    cds_list_for_each_entry(connection, &tcp_link_of(base)->connections, node)
        tcp_link_lose(connection);
    return count;
}

void tcp_link_reset_counters(struct lnet_link *base)
{
    struct tcp_connection *connection;

    cds_list_for_each_entry(connection, &tcp_link_of(base)->connections, node)
        connection->counters = (struct lnet_connection_counters){0};
}

void tcp_link_sweep(struct tcp_link *link)
{
    struct tcp_connection *connection;
    struct tcp_connection *next;
    bool has_deadline = false;

    cds_list_for_each_entry_safe(connection, next, &link->connections, node) {
        uint32_t count = link->connection_count;

        has_deadline |= tcp_connection_sweep(connection);
        if (link->connection_count != count) {
            has_deadline = true; /* `next` may have closed too; the rest can wait one sweep */
            break;
        }
    }
    expire_waiting(link);
    tcp_dial_sweep(link);
    if (tcp_dial_consider(link) || has_deadline)
        tcp_link_watch(link);
}

bool tcp_link_tend(struct lnet_link *base)
{
    struct tcp_link *link = tcp_link_of(base);

    if (tcp_link_now(link) - link->used_at >= IDLE_MAX && base->held == 0)
        tcp_link_disconnect(base);
    return link->connection_count != 0 || link->dial || !cds_list_empty(&link->waiting) ||
           tcp_link_now(link) - link->used_at < REMEMBER_TIME;
}

void tcp_link_leave(struct lnet_link *base)
{
    worker_flush_cancel(&tcp_link_of(base)->flush);
    list_leave(&tcp_link_of(base)->watched_node);
}

void tcp_link_describe(struct lnet_link *base, lnet_connection_visitor *visit, void *context)
{
    struct tcp_link *link = tcp_link_of(base);
    struct tcp_connection *connection;
    struct lnet_connection_info info;
    struct cds_list_head *node;

    cds_list_for_each_entry(connection, &link->connections, node) {
        if (tcp_connection_is_open(connection)) {
            tcp_connection_describe(connection, &info);
            visit(&info, context);
        }
    }
    if (link->dial) {
        tcp_connection_describe(link->dial, &info);
        cds_list_for_each(node, &link->waiting) info.queued++;
        visit(&info, context);
    }
}
