/* Fault rules: which messages they strike, how often, and what becomes of those. */
#include "lnet/diag/fault.h"
#include "support.h"

static void begin(void)
{
    struct lnet_me_spec spec;

    node_begin();
    spec = entry_of(10);
    spec.manage_remote = true;
    attach(spec);
}

TestSuite(fault, .init = begin, .fini = node_end, .timeout = 60);

static struct lnet_fault *add(const struct lnet_fault_spec *spec)
{
    cr_assert_eq(lnet_fault_add(node.lnet, spec, &(struct error){0}), 0);
    return CONTAINER_OF(node.lnet->faults.prev, struct lnet_fault, node);
}

#define ADD(...) add(&(struct lnet_fault_spec){__VA_ARGS__})

static bool drops_put(void)
{
    return arrive(request_from(&far, LNET_PUT, 1), 0) == -ENODATA;
}

static void parse(const char *text, struct nid_pattern *pattern)
{
    cr_assert(!text || !nid_pattern_parse(text, pattern));
}

Test(fault, a_rule_strikes_only_a_message_that_fits_all_it_names)
{
    static const struct {
        const char *source, *destination, *peer, *local;
        uint64_t portals;
        uint32_t types;
        uint8_t net_type;
        bool strikes;
    } rows[] = {
        {.strikes = true},
        {"10.1.0.9@tcp1", "10.0.0.1@tcp", "10.0.0.3@tcp", "10.0.0.1@tcp", 1U << PORTAL,
         1U << LNET_PUT, NET_TYPE_TCP, true},
        {.source = "10.0.0.3@tcp"},
        {.destination = "10.0.0.3@tcp"},
        {.peer = "10.1.0.9@tcp1"},
        {.local = "10.0.0.3@tcp"},
        {.portals = ~(UINT64_C(1) << PORTAL)},
        {.types = ~(1U << LNET_PUT)},
        {.net_type = NET_TYPE_EFA},
    };
    const struct nid remote = nid_named("10.1.0.9@tcp1");
    const struct lnet_header put = request_from(&remote, LNET_PUT, 1);

    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        struct lnet_fault_spec spec = {
            .portals = rows[i].portals, .types = rows[i].types, .net_type = rows[i].net_type};

        parse(rows[i].source, &spec.source);
        parse(rows[i].destination, &spec.destination);
        parse(rows[i].peer, &spec.peer);
        parse(rows[i].local, &spec.local);
        struct lnet_fault *fault = add(&spec);

        cr_assert_eq(stub_receive(lnd_peer_of(&far), &put, memory), rows[i].strikes ? -ENODATA : 0,
                     "row %zu", i);
        cr_assert_eq(fault->fired_by_type[LNET_PUT], rows[i].strikes);
        lnet_fault_remove(node.lnet, fault);
    }
    cr_assert_eq(ni_traffic()->dropped[LNET_PUT], 2);
}

Test(fault, a_rule_for_portals_spares_responses_and_portals_that_do_not_exist)
{
    const struct lnet_fault *fault = ADD(.portals = UINT64_MAX);
    struct lnet_header put = request_from(&far, LNET_PUT, 1);

    start(operation_to(&far, LNET_GET, 1));
    struct lnet_header get = let_go();

    cr_assert_eq(arrive(response_to(&get, 1), 0), 0);
    put.put.portal = LNET_PORTALS;
    arrive(put, 0);
    cr_assert_eq(fault->matched, 0);
}

Test(fault, a_rate_strikes_once_in_each_run_at_varying_places_until_its_count)
{
    struct lnet_fault *fault = ADD(.rate = 4, .count = 40);
    unsigned places = 0;

    for (unsigned run = 0; run < 42; run++) {
        unsigned struck = 0;

        for (unsigned i = 0; i < 4; i++)
            struck |= (unsigned)drops_put() << i;
        cr_assert_eq(__builtin_popcount(struck), run < 40, "run %u", run);
        places |= struck;
    }
    cr_assert(places == 0xf && fault->matched == 168 && fault->fired == 40);
    lnet_fault_reset(fault);
    cr_assert(!fault->matched && !fault->fired && !fault->fired_by_type[LNET_PUT]);
}

Test(fault, an_interval_begins_at_a_random_time_and_then_strikes_once_in_each)
{
    ADD(.interval = 1000 * SECOND);
    cr_assert_not(drops_put());
    jump(1000 * SECOND);
    for (int i = 0; i < 2; i++) {
        cr_assert(drops_put());
        jump(1000 * SECOND - 1);
        cr_assert_not(drops_put());
        jump(1);
    }
}

Test(fault, chance_strikes_about_half)
{
    unsigned struck = 0;

    ADD(.at_random = true);
    for (int i = 0; i < 400; i++)
        struck += drops_put();
    cr_assert(struck > 150 && struck < 250, "%u", struck);
}

Test(fault, an_error_fails_what_we_send_and_a_rule_for_both_ways_drops_too)
{
    struct lnet_fault *fault = ADD(.action = LNET_FAULT_ERROR, .status = -ECOMM);

    start(operation_to(&far, LNET_PUT, 1));
    expect_final(LNET_EVENT_SEND, -ECOMM);
    cr_assert(reports.failures == 1 && !drops_put());
    node_next_event(&node);
    lnet_fault_remove(node.lnet, fault);

    ADD(.both_ways = true, .status = -EHOSTUNREACH);
    start(operation_to(&far, LNET_PUT, 1));
    expect_final(LNET_EVENT_SEND, -EHOSTUNREACH);
    cr_assert(drops_put() && !next_sent());
}

Test(fault, a_node_has_a_limited_number_of_rules)
{
    struct lnet_fault *last = NULL;

    for (unsigned i = 0; i < LNET_FAULTS_MAX; i++)
        last = ADD(.rate = 1);
    cr_assert_eq(lnet_fault_add(node.lnet, &last->spec, &(struct error){0}), -ENOSPC);
    lnet_fault_remove(node.lnet, last);
    cr_assert_eq(ADD(.rate = 1)->id, LNET_FAULTS_MAX + 1, "an id is never used again");
}

/* One of ours, one whose payload has come, and one whose payload is still at its sender. */
static struct lnet_fault *delay_three(nanos latency)
{
    struct lnet_fault *fault = ADD(.action = LNET_FAULT_DELAY, .latency = latency);

    start(operation_to(&far, LNET_PUT, 1));
    cr_assert_eq(arrive(request_from(&far, LNET_PUT, 1), 0), 0);
    cr_assert(accept_header(request_from(&near, LNET_PUT, 1), LNET_PAYLOAD_REMOTE)->waiting);
    return fault;
}

static void expect_three_to_go_on(nanos after)
{
    cr_assert(!next_sent() && node_events_waiting(&node) == 0);
    jump(after);
    let_go();
    for (int i = 0; i < 3; i++)
        cr_assert_eq(node_next_event(&node).lnet.length, 1);
}

Test(fault, a_delay_ends_at_its_time_or_with_its_own_rule)
{
    struct lnet_fault *fault = delay_three(SECOND);

    jump(SECOND - LNET_SWEEP_INTERVAL);
    expect_three_to_go_on(LNET_SWEEP_INTERVAL);
    lnet_fault_remove(node.lnet, fault);

    fault = delay_three(5 * SECOND);
    ADD(.types = 1U << LNET_GET);
    jump(SECOND);
    lnet_fault_remove(node.lnet, fault);
    expect_three_to_go_on(LNET_SWEEP_INTERVAL);
}

static void expect_three_to_fail(int status)
{
    for (int i = 0; i < 3; i++)
        cr_assert_eq(node_next_event(&node).lnet.status, status);
}

Test(fault, a_delayed_message_still_times_out_and_ends_with_its_ni)
{
    delay_three(1000 * SECOND);
    jump(node.lnet->transfer_timeout);
    expect_three_to_fail(-ETIMEDOUT);
    lnet_message_received(accept_header(request_from(&far, LNET_PUT, 1), LNET_PAYLOAD_FOLLOWS),
                          -ECOMM);
    cr_assert_eq(node_next_event(&node).lnet.status, -ECOMM, "a failure is not delayed");

    delay_three(1000 * SECOND);
    run_until_idle();
    lnet_ni_remove(node.ni, 0);
    finish_removals();
    expect_three_to_fail(-ENETDOWN);
}

static const char *refuse_step_1(unsigned step, enum lnet_fault_action action)
{
    (void)action;
    return step == 1 ? "cannot fail" : NULL;
}

Test(fault, a_rule_for_steps_strikes_only_with_its_action_where_the_lnd_allows_it)
{
    const struct lnet_fault *fault = ADD(.action = LNET_FAULT_IGNORE, .types = 0x6, .count = 1);
    struct lnet_worker *worker = node.lnet->workers;

    stub->lnd.last_step = 3;
    stub->lnd.check_step = refuse_step_1;
    cr_assert_null(lnet_fault_at_step(worker, node.ni, &near, 1, LNET_FAULT_IGNORE));
    cr_assert_null(lnet_fault_at_step(worker, node.ni, &near, 3, LNET_FAULT_IGNORE));
    cr_assert_null(lnet_fault_at_step(worker, node.ni, &near, 2, LNET_FAULT_WITHHOLD));
    cr_assert_eq(lnet_fault_at_step(worker, node.ni, &near, 2, LNET_FAULT_IGNORE), fault);
    cr_assert_null(lnet_fault_at_step(worker, node.ni, &near, 2, LNET_FAULT_IGNORE));
}
