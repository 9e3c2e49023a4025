#include "traffic.h"

#include "client.h"
#include "core.h"
#include "lnd/efa/frame.h"
#include "lnd/o2ib/frame.h"
#include "lnet/client.h"

#define SURE_TIMEOUT (8 * SECOND)

struct exchange {
    bool sure;
    struct host *to;
    enum lnet_type type;
    unsigned count;
    uint32_t length;
    struct lnet_me_spec spec;
    struct job *entry;
};

static uint32_t draw_length(void)
{
    if (one_in(4000) && !world.is_small)
        return LNET_MTU;
    if (world.has_o2ib && one_in(4))
        return O2IB_IMMEDIATE_MAX + draw(2);
    return DRAW_FROM(0, 1, 200, 1000, EFA_IMMEDIATE_MAX, EFA_IMMEDIATE_MAX + 1, 8800, 9000, 9001,
                     10000);
}

static void attach_late(void *entry)
{
    entry_attach(entry);
}

/* Without `manage_remote` a GET does not learn where it has read, so only one may. */
static void draw_entry(struct exchange *exchange)
{
    struct lnet_me_spec *spec = &exchange->spec;
    uint32_t whole = exchange->count * exchange->length;

    *spec = (struct lnet_me_spec){.pid = LNET_PID_ANY, .nid = nid_any, .truncate = true};
    spec->portal = one_in(3) ? LAZY_PORTAL : PLAIN_PORTAL;
    spec->allow_put = exchange->type == LNET_PUT;
    spec->allow_get = exchange->type == LNET_GET;
    spec->manage_remote = one_in(2) || (spec->allow_get && exchange->count > 1);
    spec->buffer.length = whole;
    spec->threshold = one_in(4) ? 0 : exchange->count;
    spec->auto_unlink = !one_in(4);
    spec->insert_first = one_in(2);
    spec->ignore_bits = one_in(3) ? 0xf : 0;
    if (exchange->sure || !one_in(5))
        return;
    spec->buffer.length = one_in(3) ? 0 : draw(whole + 1);
    spec->truncate = !one_in(4);
    spec->max_size = one_in(3) ? draw(spec->buffer.length + 1) : 0;
    spec->threshold = draw(exchange->count + 1);
    spec->ack_disable = one_in(8);
}

static void offer(struct exchange *exchange)
{
    struct client *client = client_at(exchange->to, draw(CLIENTS_PER_HOST));

    draw_entry(exchange);
    if (!client || (!exchange->sure && one_in(16)))
        return;
    exchange->entry = entry_prepare(client, &exchange->spec);
    if (!exchange->entry)
        return;
    if (exchange->spec.portal == LAZY_PORTAL && exchange->spec.allow_put)
        sim_after(draw_time(10 * MICROSECOND, exchange->sure ? 50 * MILLISECOND : 2 * SECOND),
                  attach_late, exchange->entry);
    else
        entry_attach(exchange->entry);
}

static nanos draw_timeout(bool sure)
{
    if (sure)
        return SURE_TIMEOUT;
    return one_in(32) ? NEVER : draw_time(one_in(4) ? MILLISECOND : 200 * MILLISECOND, 4 * SECOND);
}

static void start(const struct exchange *exchange, struct host *from, unsigned index)
{
    struct client *client = client_at(from, draw(CLIENTS_PER_HOST));
    struct lnet_operation_spec spec = {
        .type = exchange->type,
        .buffer.length = exchange->length,
        .pid = LNET_PID,
        .portal = exchange->spec.portal,
        .offset = exchange->spec.manage_remote ? index * exchange->length : 0,
    };
    const struct nid *source = host_draw_nid(from, from);

    spec.target = host_draw_nid(exchange->to, from);
    if (world.has_dead_rails && !from->plan.tcp_nets)
        spec.target = exchange->to->nids; /* a dead large NID tells nothing of the others */
    if (from == exchange->to && one_in(4))
        spec.target = &nid_loopback;
    else if (one_in(8) && nid_net(source) == nid_net(spec.target) && !world.has_dead_rails)
        spec.source = source;
    spec.timeout = draw_timeout(exchange->sure);
    spec.ack = exchange->type == LNET_PUT && one_in(2);
    spec.send_event = one_in(4);
    spec.truncate = one_in(2);
    spec.exact_nid = one_in(4) && !world.has_dead_rails;
    if (client && !nid_is_any(spec.target))
        operation_start(client, &spec, exchange->entry, exchange->sure && exchange->entry);
}

void traffic_exchange(bool sure)
{
    struct exchange exchange = {.sure = sure, .to = draw_host()};
    struct host *from = draw_host();

    for (unsigned tries = 0; from == exchange.to && tries < 2; tries++)
        from = draw_host();
    exchange.type = one_in(2) ? LNET_PUT : LNET_GET;
    exchange.length = draw_length();
    exchange.count = exchange.length == LNET_MTU ? 1 : DRAW_FROM(1, 1, 1, 1, 2, 2, 3, 6);
    offer(&exchange);
    if (sure || !one_in(4))
        clients_await_servers();
    for (unsigned i = 0; i < exchange.count; i++)
        start(&exchange, one_in(8) ? draw_host() : from, i);
}

static struct job *offer_plain(struct host *host, enum lnet_type type, uint32_t length,
                               uint32_t threshold)
{
    const struct lnet_me_spec spec = {
        .portal = PLAIN_PORTAL,
        .pid = LNET_PID_ANY,
        .nid = nid_any,
        .buffer.length = length,
        .allow_put = type == LNET_PUT,
        .allow_get = type == LNET_GET,
        .manage_remote = true,
        .threshold = threshold,
        .auto_unlink = true,
    };
    struct client *client = client_at(host, 0);
    struct job *entry = client ? entry_prepare(client, &spec) : NULL;

    if (entry)
        entry_attach(entry);
    return entry;
}

struct job *traffic_offer(struct host *host, enum lnet_type type, uint32_t length)
{
    return offer_plain(host, type, length, 0);
}

struct job *traffic_offer_once(struct host *host, enum lnet_type type, uint32_t length)
{
    return offer_plain(host, type, length, 1);
}

struct job *traffic_move(struct host *from, const struct nid *to, struct job *entry,
                         enum lnet_type type, uint32_t offset, uint32_t length, nanos timeout)
{
    const struct lnet_operation_spec spec = {
        .type = type,
        .buffer.length = length,
        .target = to,
        .pid = LNET_PID,
        .portal = PLAIN_PORTAL,
        .offset = offset,
        .timeout = timeout,
        .ack = type == LNET_PUT,
        .exact_nid = true,
    };
    struct client *client = client_at(from, 0);

    return client && entry ? operation_start(client, &spec, entry, false) : NULL;
}
