/* A node with many rails on a preferred network, of which some are dead, and with TCP. */
#include "lnet/peer/peer.h"
#include "support.h"

#include <stdio.h>

#define RAILS_MAX 32U

static const struct lnet_lnd preferred = {.net_type = NET_TYPE_TCP,
                                          .title = "RDMA",
                                          .rank = LND_RANK_HIGH,
                                          .silence_cause = "a firewall"};

static const struct lnet_lnd fallback = {
    .net_type = NET_TYPE_TCP, .title = "TCP", .fallback_key = "tcp_fallback"};

static struct stub_ni *rails[RAILS_MAX];
static unsigned rail_count;
static uint64_t dead;           /* a bit for each NI's index */
static bool refuses;            /* a dead rail fails a message at once, and else holds it */
static unsigned dead_puts;      /* PUTs that were given to a dead rail */
static struct lnet_ni *carrier; /* of the last PUT */

static struct nid nid_at(unsigned host, unsigned rail)
{
    char text[32];

    snprintf(text, sizeof text, "10.%u.0.%u@tcp%d", rail, host, rail != rail_count);
    return nid_named(text);
}

static void answer_ping(struct lnd_peer *to, const struct lnet_message *request)
{
    struct ping ping = {.features = PING_NI_STATUS, .count = 1, .interfaces = {{.nid = to->nid}}};
    uint8_t bytes[PING_SIZE_MAX];
    struct lnet_header reply = response_to(&request->header, (uint32_t)ping_encode(&ping, bytes));

    stub_receive(to, &reply, bytes);
}

static void send_message(struct lnd_peer *to, struct lnet_message *message)
{
    struct stub_ni *rail = CONTAINER_OF(to->queue->ni, struct stub_ni, ni);
    bool is_dead = dead >> rail->ni.index & 1;

    dead_puts += is_dead && message->header.type == LNET_PUT;
    if (!is_dead) {
        lnd_peer_established(to, false);
        if (message->header.type == LNET_GET)
            answer_ping(to, message);
        else
            carrier = &rail->ni;
        lnet_message_sent(message, 0);
    } else if (refuses) {
        lnd_peer_report_failure(to);
        lnet_message_undelivered(message, -EHOSTUNREACH);
    } else {
        message->phase_began = now;
        cds_list_add_tail(&message->node, &rail->sent);
    }
}

/* What an LND does about the messages that wait for a handshake. */
static void sweep(struct stub_ni *rail)
{
    struct lnet_message *message;
    struct lnet_message *next;

    cds_list_for_each_entry_safe(message, next, &rail->sent, node) {
        int status = lnet_message_overdue(message, rail->queues[0].owner, false);

        if (now - message->phase_began >= LNET_STALL_TIME)
            lnd_peer_report_failure(message->lnd_peer);
        if (status || lnet_message_should_move(message)) {
            cds_list_del(&message->node);
            lnet_message_undelivered(message, status);
        }
    }
}

static void run_for(nanos duration)
{
    for (nanos end = now + duration; now < end;) {
        jump(LNET_SWEEP_INTERVAL);
        for (unsigned i = 0; i < rail_count; i++)
            sweep(rails[i]);
    }
}

static void begin(unsigned count)
{
    rail_count = count;
    world_begin(0, NULL);
    node_create(&node, (struct lnet_settings){.transaction_timeout = TRANSACTION_TIMEOUT,
                                              .health_sensitivity = 100,
                                              .recovery_interval = SECOND,
                                              .fallback = true});
    for (unsigned i = 0; i <= count; i++) {
        stub = stub_ni_open(node.lnet,
                            (struct stub_options){.nid = nid_at(1, i),
                                                  .tunables = {.peer_credits = 8, .credits = 256},
                                                  .keeps_peers = true,
                                                  .send = send_message,
                                                  .ranks_as = i < count ? &preferred : &fallback});
        if (i < count) {
            rails[i] = stub;
            dead |= UINT64_C(1) << stub->ni.index;
        }
    }
}

/* All must have left within 1.5 s, although retry_count is 0. */
static void put_to_new_peer(unsigned host, unsigned count)
{
    struct nid nids[RAILS_MAX + 1];

    for (unsigned i = 0; i <= rail_count; i++)
        nids[i] = nid_at(host, i);
    cr_assert_eq(lnet_peer_configure(node.lnet, nids, rail_count + 1, true, &(struct error){0}), 0);
    for (unsigned i = 0; i < count; i++) {
        struct lnet_operation_spec spec = node_operation(&node, nids, LNET_PUT, 1);

        spec.source = NULL;
        node_run(&node, spec);
    }
    run_for(1500 * MILLISECOND);
    cr_assert(node.ended == node.started && node.failed == 0, "%u ended, %u failed", node.ended,
              node.failed);
}

TestSuite(rail, .fini = world_end, .timeout = 60);

Test(rail, one_that_stalls_gives_way_to_tcp)
{
    begin(1);
    put_to_new_peer(2, 20);
}

Test(rail, many_that_stall_cost_no_more_time_than_one)
{
    begin(RAILS_MAX);
    put_to_new_peer(2, 1);
    cr_assert(dead_puts == 1 && carrier == &stub->ni);
}

static bool has_logged(const char *text)
{
    return strstr(reports.log, text);
}

Test(rail, the_log_blames_the_network_only_once_every_rail_has_failed)
{
    begin(2);
    dead = UINT64_C(1) << rails[0]->ni.index;
    for (unsigned host = 2; !has_logged("falls back from") && host < 10; host++)
        put_to_new_peer(host, 1);
    run_for(10 * SECOND);
    cr_assert(has_logged("no longer falls back") && !has_logged(preferred.silence_cause));
    dead |= UINT64_C(1) << rails[1]->ni.index;
    put_to_new_peer(10, 1);
    run_for(5 * SECOND);
    cr_assert(has_logged(preferred.silence_cause));
}

Test(rail, many_that_refuse_use_up_no_retries)
{
    begin(8);
    refuses = true;
    put_to_new_peer(2, 20);
}

Test(rail, an_ni_that_fails_with_two_peers_is_avoided_for_a_third_until_it_answers)
{
    begin(2);
    dead = UINT64_C(1) << rails[0]->ni.index;
    put_to_new_peer(2, 20);
    cr_assert_eq(rails[0]->ni.health, LNET_HEALTH_MAX);
    put_to_new_peer(3, 20);
    cr_assert(rails[0]->ni.health < LNET_HEALTH_MAX && rails[1]->ni.health == LNET_HEALTH_MAX);
    dead_puts = 0;
    put_to_new_peer(4, 20);
    cr_assert(dead_puts == 0 && carrier == &rails[1]->ni);
    run_for(100 * SECOND);
    dead = 0;
    run_for(12 * SECOND);
    cr_assert_eq(rails[0]->ni.health, LNET_HEALTH_MAX);
}
