/* The pinger's queues and buffers. */
#include "hosts.h"

#define BUFFERS 151 /* for queries */

static struct host *host;
static unsigned ended;
static int last_status;

static void begin(void)
{
    hosts_begin("1@tcp 2@tcp");
    host = add_host("9@tcp~");
}

TestSuite(pinger, .init = begin, .fini = node_end, .timeout = 60);

static void count_end(struct lnet_node *lnet, const struct lnet_query *query, int status,
                      const struct ping *ping)
{
    (void)lnet;
    cr_expect_eq(ping != NULL, status == 0 && !query->is_push);
    ended++;
    last_status = status;
}

static int ask(struct lnet_query query)
{
    query.target = *at("9@tcp");
    query.done = count_end;
    return lnet_pinger_ask(node.lnet, &query);
}

/* Returns how many pings leave. */
static unsigned ask_many(enum lnet_query_class class, unsigned count)
{
    unsigned left = 0;

    while (count--)
        cr_assert_eq(ask((struct lnet_query){.class = class}), 0);
    for (const char *text = traffic(); (text = strstr(text, "ping")); text++)
        left++;
    return left;
}

Test(pinger, each_class_leaves_buffers_for_those_above_it_and_only_urgent_ones_wait_for_ever)
{
    cr_expect_eq(ask_many(LNET_QUERY_BULK, 100), BUFFERS - 64);
    cr_expect_eq(ask_many(LNET_QUERY_BACKGROUND, 100), 64 - 48);
    cr_expect_eq(ask_many(LNET_QUERY_NORMAL, 100), 48 - 24);
    cr_expect_eq(ask_many(LNET_QUERY_URGENT, 30), 24 - 1);
    wait_for(9 * SECOND);
    cr_expect_eq(ended, 0);
    host->nids = "9@tcp";
    wait_for(2 * SECOND);
    cr_expect_eq(ask_many(LNET_QUERY_NORMAL, 0), 30 - 23);
    cr_expect(ended == 330 && lnet_pinger_is_idle(node.lnet));
    host->nids = "9@tcp~";
    for (int i = 0; i < 3; i++)
        lnet_pinger_announce(node.lnet, false);
    run_until_idle();
    cr_expect_eq(ask_many(LNET_QUERY_URGENT, BUFFERS), BUFFERS - 1, "no buffer is lost");
    node_destroy(&node);
    cr_expect(ended == 330 + BUFFERS && last_status == -ESHUTDOWN);
}

Test(pinger, a_full_queue_refuses_all_but_urgent_queries_and_bulk_ones_get_half)
{
    node.lnet->limits.queued_pings = 4;
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 3; i++)
            cr_expect_eq(ask((struct lnet_query){.class = LNET_QUERY_BULK}), i < 2 ? 0 : -ENOBUFS);
        for (int i = 0; i < 3; i++)
            cr_expect_eq(ask((struct lnet_query){0}), i < 2 ? 0 : -ENOBUFS);
        cr_expect_not(lnet_pinger_is_idle(node.lnet));
        cr_expect_eq(ask_many(LNET_QUERY_URGENT, 1), 5);
        cr_expect_not(lnet_pinger_is_idle(node.lnet));
    }
}

Test(pinger, an_abort_ends_the_queries_of_one_ni_once)
{
    const struct lnet_ni *ni = ni_at("2@tcp"), *other = ni_at("1@tcp");

    for (unsigned round = 1; round <= 2; round++) {
        ask((struct lnet_query){.source = ni, .class = LNET_QUERY_BULK});
        ask((struct lnet_query){.asker = ni, .source = other, .is_push = true});
        ask((struct lnet_query){.asker = other, .source = other});
        if (round == 2)
            EXPECT(traffic(), "ping 1>9@tcp; push 1>9@tcp; ping 1>9@tcp; ping 2>9@tcp; ");
        lnet_pinger_abort(node.lnet, ni);
        cr_expect(ended == 2 * round && last_status == -ENETDOWN);
    }
    wait_for(11 * SECOND);
    cr_expect(ended == 6 && last_status == -ETIMEDOUT && lnet_pinger_is_idle(node.lnet));
}

Test(pinger, a_query_ends_with_the_transaction_timeout_if_that_is_shorter)
{
    ADJUST(transaction_timeout, 2 * SECOND);
    ask((struct lnet_query){0});
    wait_for(2 * SECOND + STEP);
    cr_expect(ended == 1 && last_status == -ETIMEDOUT);
}

Test(pinger, an_answer_that_cannot_be_read_is_a_failure)
{
    host->nids = "9@tcp";
    host->answers_badly = true;
    ask((struct lnet_query){.is_push = true});
    EXPECT(new_log(), "");
    cr_expect(ended == 1 && last_status == 0);
    ask((struct lnet_query){0});
    EXPECT(new_log(), "10.0.0.9@tcp answered a ping badly: ?*");
    cr_expect(ended == 2 && last_status == -EPROTO);
}
