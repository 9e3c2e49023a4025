/* NIs and LND peers from their opening to their removal, and the node's settings. */
#include "support.h"

NODE_SUITE(ni);

static struct {
    unsigned opened, left, closed, interrupted, timers;
} calls;
static bool busy;

#define COUNTING_HOOK(name)                             \
    static void count_##name(struct lnd_peer *lnd_peer) \
    {                                                   \
        (void)lnd_peer;                                 \
        calls.name++;                                   \
    }
COUNTING_HOOK(opened)
COUNTING_HOOK(left)
COUNTING_HOOK(closed)
COUNTING_HOOK(interrupted)

static void count_timer(struct timer *timer)
{
    (void)timer;
    calls.timers++;
}

static struct timer watcher = {.run = count_timer};

static bool is_busy(struct lnet_ni_queue *queue)
{
    return busy && queue->owner->index == 1;
}

static struct stub_ni *open_another(uint8_t number)
{
    return stub_ni_open(node.lnet,
                        (struct stub_options){
                            .nid = nid_make(net_make(NET_TYPE_TCP, number), node.nid.address, 4)});
}

static int try_to_add(struct nid nid)
{
    static struct lnet_ni ni;
    static struct lnet_ni_queue queue;
    struct error error;

    lnet_ni_init(&ni, node.lnet, &stub->lnd, &(struct lnet_ni_options){.interface = "extra"});
    ni.nid = nid;
    cr_assert_eq(lnet_ni_queue_init(&queue, &ni, node.lnet->workers, &error), 0);
    int status = lnet_ni_add(&ni, &error);

    lnet_ni_queue_destroy(&queue);
    return status;
}

Test(ni, a_node_has_63_with_distinct_nids_and_a_removal_makes_room)
{
    struct stub_ni *last = NULL;

    cr_assert_eq(try_to_add(node.nid), -EEXIST);
    for (uint8_t number = 1; number < 63; number++)
        last = open_another(number);
    cr_assert_eq(try_to_add(near), -ENOSPC);
    cr_assert(lnet_node_is_on_net(node.lnet, nid_net(&last->ni.nid)));
    cr_assert_not(lnet_node_is_on_net(node.lnet, nid_net(&nid_loopback)));

    lnet_ni_remove(node.ni, 0);
    finish_removals();
    cr_assert_not(lnet_node_is_on_net(node.lnet, nid_net(&near)));
    cr_assert_eq(lnet_node_find_ni(node.lnet, &last->ni.nid), &last->ni);
    cr_assert_eq(open_another(63)->ni.index, 1);
}

static uint64_t created;

static int create_queue(struct lnet_ni *ni, struct lnet_worker *worker, struct error *error)
{
    (void)ni, (void)error;
    created |= UINT64_C(1) << worker->index;
    return busy ? -EIO : 0;
}

Test(ni, queues_are_made_on_its_workers_until_one_fails)
{
    cr_assert(lnet_ni_create_queues(node.ni, ~UINT64_C(1), create_queue, NULL) == 0 &&
              created == 2);
    created = 0;
    busy = true;
    cr_assert(lnet_ni_create_queues(node.ni, 3, create_queue, NULL) == -EIO && created == 1);
}

Test(ni, new_tunables_change_its_credits)
{
    static const struct {
        struct lnet_tunables tunables;
        uint32_t in_flight;
    } rows[] = {{{.peer_credits = 2, .credits = 100}, 2},
                {{.peer_credits = 100, .credits = 7}, 3},
                {{.peer_credits = 100, .credits = 1}, 1}};

    for (size_t row = 0; row < ARRAY_LENGTH(rows); row++) {
        lnet_ni_tune(node.ni, &rows[row].tunables);
        lnet_node_reset_counters(node.lnet);
        for (int i = 0; i < 5; i++)
            start(operation_to(&far, LNET_PUT, 0));
        cr_assert_eq(totals()->counters[LNET_CREDIT_AWAITED], 5 - rows[row].in_flight);
        for (int i = 0; i < 5; i++)
            let_go();
    }
}

Test(ni, going_down_ends_what_waits_for_a_credit_and_tells_the_lnd_once)
{
    stub->lnd.interrupt = count_interrupted;
    attach(entry_of(10));
    for (int i = 0; i <= PEER_CREDITS; i++) {
        start(operation_to(&far, LNET_PUT, 0));
        arrive(request_from(&far, LNET_GET, 0), 0);
    }
    run_until_idle();
    lnet_ni_set_up(node.ni, false);
    lnet_ni_set_up(node.ni, false);
    cr_assert(node_events_waiting(&node) == 2 && calls.interrupted == 1);
    cr_assert_eq(ni_traffic()->counters[LNET_SEND_FAILED], 1, "the request only selects again");
    arrive(request_from(&near, LNET_GET, 0), 0);
    cr_assert_eq(ni_traffic()->counters[LNET_SEND_INTERRUPTED], 2);
    lnet_ni_set_up(node.ni, true);
    cr_assert(lnet_ni_is_up(node.ni) && calls.interrupted == 1);
}

Test(ni, one_that_has_failed_is_reported_once_and_stays_down)
{
    node.lnet->failure_watcher = &watcher;
    lnet_ni_fail(node.ni, "first");
    lnet_ni_fail(node.ni, "second");
    lnet_ni_set_up(node.ni, true);
    jump(1);
    cr_assert(!lnet_ni_is_up(node.ni) && calls.timers == 1);
    cr_assert(strstr(reports.log, "10.0.0.1@tcp (stub) is out of use: first") &&
              !strstr(reports.log, "second"));
}

static unsigned disconnect(struct lnd_peer *lnd_peer)
{
    return lnd_peer->nid.address[3];
}

Test(ni, a_disconnect_reaches_the_named_peer_or_all)
{
    lnd_peer_of(&near);
    lnd_peer_of(&far);
    cr_assert_eq(lnet_ni_disconnect(node.ni, NULL), 0);
    stub->lnd.disconnect = disconnect;
    cr_assert_eq(lnet_ni_disconnect(node.ni, NULL), 2 + 3);
    cr_assert_eq(lnet_ni_disconnect(node.ni, &far), 3);
    cr_assert_eq(lnet_ni_disconnect(node.ni, &node.nid), 0);
}

Test(ni, peers_that_connect_leave_room_for_those_that_we_send_to)
{
    const struct nid second = nid_named("10.0.0.4@tcp");
    const struct nid third = nid_named("10.0.0.6@tcp");

    node.lnet->limits.admitted_peers = 1;
    node.lnet->limits.lnd_peers = 2;
    cr_assert_not_null(lnd_peer_admit(stub->queues, &near));
    cr_assert(!lnd_peer_admit(stub->queues, &second) && lnd_peer_admit(stub->queues, &near));
    start(operation_to(&second, LNET_PUT, 1));
    let_go();
    expect_final(LNET_EVENT_SEND, 0);
    start(operation_to(&third, LNET_PUT, 1));
    expect_final(LNET_EVENT_SEND, -ENOMEM);
}

Test(ni, an_lnd_peer_is_freed_once_neither_its_lnd_nor_a_message_needs_it)
{
    stub->lnd.open_peer = count_opened;
    stub->lnd.leave_peer = count_left;
    stub->lnd.close_peer = count_closed;
    lnd_peer_of(&near);
    start(operation_to(&far, LNET_PUT, 1));
    jump(SECOND);
    cr_assert(calls.opened == 2 && calls.left == 0);
    stub->options.keeps_peers = false;
    jump(SECOND);
    cr_assert(calls.left == 1 && calls.closed == 1 && !lnd_peer_find(stub->queues, &near));
    let_go();
    jump(SECOND);
    cr_assert(calls.left == 2 && calls.closed == 2);
}

Test(ni, a_removal_lets_a_busy_lnd_drain_for_its_time_and_then_ends_what_awaits_a_response)
{
    struct stub_ni *idle = open_another(1);

    node.lnet->removal_watcher = &watcher;
    stub->lnd.is_busy = is_busy;
    stub->lnd.leave_peer = count_left;
    stub->lnd.interrupt = count_interrupted;
    busy = true;
    start(operation_to(&far, LNET_GET, 1));
    let_go();
    lnet_ni_remove(node.ni, SECOND);
    lnet_ni_remove(&idle->ni, 100 * SECOND);
    lnet_ni_set_up(node.ni, true);
    cr_assert(!lnet_ni_is_up(node.ni) && calls.interrupted == 1);
    jump(SECOND - 2 * MILLISECOND);
    cr_assert(!stub->stopped && node_events_waiting(&node) == 0 && node.lnet->removals == 1);
    jump(2 * MILLISECOND);
    cr_assert(stub->stopped);
    expect_final(LNET_EVENT_REPLY, -ENETDOWN);
    jump(SECOND);
    cr_assert(calls.left == 0 && calls.timers == 0 && !lnet_node_has_drained(node.lnet));
    busy = false;
    finish_removals();
    jump(1);
    cr_assert(calls.left == 1 && calls.timers == 1);
}

Test(ni, a_node_has_drained_once_it_has_no_operation_no_message_and_no_busy_lnd)
{
    stub->lnd.is_busy = is_busy;
    attach(entry_of(1));
    start(operation_to(&far, LNET_PUT, 1));
    cr_assert_not(lnet_node_has_drained(node.lnet));
    let_go();
    struct lnet_message *put = accept_header(request_from(&near, LNET_PUT, 1), LNET_PAYLOAD_REMOTE);

    cr_assert_not(lnet_node_has_drained(node.lnet));
    lnet_message_received(put, 0);
    busy = true;
    cr_assert_not(lnet_node_has_drained(node.lnet));
    busy = false;
    cr_assert(lnet_node_has_drained(node.lnet));
}

Test(ni, new_settings_change_the_time_of_a_transfer_but_not_the_workers_or_the_clock)
{
    static const unsigned rows[][3] = {{50, 0, 49}, {151, 2, 50}, {3, 3, 1}};
    uint64_t epoch = lnet_node_new_epoch(node.lnet);
    uint64_t seed = node.lnet->settings.seed;

    cr_assert(epoch == node.lnet->settings.wall_clock &&
              lnet_node_new_epoch(node.lnet) == epoch + 1);
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        lnet_node_adjust(node.lnet,
                         &(struct lnet_settings){.transaction_timeout = rows[i][0] * SECOND,
                                                 .retry_count = rows[i][1],
                                                 .router_memory = LNET_MTU});
        cr_assert_eq(node.lnet->transfer_timeout, rows[i][2] * SECOND);
    }
    jump(SECOND);
    cr_assert_eq(lnet_node_new_epoch(node.lnet), epoch + SECOND);
    cr_assert(node.lnet->settings.workers == 2 && node.lnet->settings.seed == seed);
    cr_assert_eq(node.lnet->router.budget.limit, LNET_MTU);
}
