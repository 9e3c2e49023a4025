/* GETs of an on-demand ME, whose client supplies the data for each. */
#include "support.h"

#define LENGTH (2 * LNET_MTU)

static struct lnet_me *entry;

static void begin(void)
{
    node_begin();
    struct lnet_me_spec spec = entry_of(LENGTH);

    spec.tag = 7;
    spec.allow_put = false;
    spec.on_demand = spec.manage_remote = spec.truncate = true;
    entry = attach(spec);
}

TestSuite(demand, .init = begin, .fini = node_end, .timeout = 60);

/* Returns the GET's ticket. Its offset lies beyond the buffer, as one in a file may. */
static uint64_t ask(uint32_t length, enum lnet_arrival arrival)
{
    struct lnet_header header = request_from(&far, LNET_GET, length);

    header.get.offset = LENGTH + 1;
    struct lnet_message *get = accept_header(header, arrival);

    cr_assert_eq(get->waiting, arrival == LNET_DIRECT_GET);
    if (!get->waiting)
        lnet_message_received(get, 0);
    struct event event = node_next_event(&node);

    cr_assert(event.lnet.kind == LNET_EVENT_DEMAND && event.lnet.tag == 7 && !event.lnet.final);
    cr_assert(event.lnet.offset == LENGTH + 1 && event.lnet.requested_length == length);
    cr_assert(nid_equal(&event.initiator, &far) && event.lnet.header_data != 0);
    return event.lnet.header_data;
}

static void expect_get(uint64_t ticket, int status, uint32_t length)
{
    struct lnet_event event = node_next_event(&node).lnet;

    cr_assert(event.kind == LNET_EVENT_GET && event.header_data == ticket);
    cr_assert(event.status == status && event.length == length, "%d, %u", event.status,
              event.length);
}

Test(demand, an_answer_must_lie_in_the_buffer_and_is_cut_to_the_sink)
{
    static const struct {
        uint32_t wanted;
        uint64_t offset;
        uint32_t length;
        int refusal, status;
        uint32_t sent;
    } rows[] = {
        {10, 3, 5, 0, 0, 5},
        {10, 3, 20, 0, 0, 10},
        {LENGTH, 0, LENGTH, 0, 0, LNET_MTU},
        {10, LENGTH - 5, 5, 0, 0, 5},
        {10, LENGTH, 0, 0, 0, 0},
        {10, LENGTH - 5, 6, 0, -EFAULT, 0},
        {10, LENGTH + 1, 0, 0, -EFAULT, 0},
        {10, LENGTH + 1, 5, -EIO, -EIO, 0},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        uint64_t ticket = ask(rows[i].wanted, LNET_PAYLOAD_FOLLOWS);

        jump(SECOND);
        lnet_on_demand_answer(&node.client, ticket, rows[i].offset, rows[i].length,
                              rows[i].refusal);
        struct lnet_message *reply = next_sent();

        cr_assert_eq(reply == NULL, rows[i].status != 0, "row %zu", i);
        if (reply) {
            cr_assert(reply->header.payload_length == rows[i].sent &&
                      reply->buffer.offset == rows[i].offset);
            cr_assert(nid_equal(&reply->lnd_peer->nid, &far) &&
                      reply->deadline == now + node.lnet->transfer_timeout);
            lnet_message_sent(reply, 0);
        }
        expect_get(ticket, rows[i].status, rows[i].sent);
    }
}

Test(demand, answers_come_in_any_order_and_count_once)
{
    uint64_t first = ask(10, LNET_DIRECT_GET);
    uint64_t second = ask(10, LNET_DIRECT_GET);

    for (int i = 0; i < 2; i++)
        lnet_on_demand_answer(&node.client, second, 0, 4, 0);
    expect_get(second, 0, 4);
    for (int i = 0; i < 2; i++)
        lnet_on_demand_answer(&node.client, first, 0, 4, -EIO);
    expect_get(first, -EIO, 0);
    cr_assert(stub->resumes == 2 && !next_sent() && node_events_waiting(&node) == 0);
    cr_assert_not(list_is_member(&node.client.pending.sweep.node), "the client may be freed now");
}

Test(demand, a_get_with_no_answer_ends_at_its_deadline_or_with_its_ni_or_its_entry)
{
    for (int i = 0; i < 2; i++) {
        enum lnet_arrival arrival = i ? LNET_DIRECT_GET : LNET_PAYLOAD_FOLLOWS;
        uint64_t ticket = ask(10, arrival);

        jump(node.lnet->transfer_timeout - LNET_SWEEP_INTERVAL);
        cr_assert_eq(node_events_waiting(&node), 0);
        jump(LNET_SWEEP_INTERVAL);
        expect_get(ticket, -ETIMEDOUT, 0);

        ticket = ask(10, arrival);
        lnet_ni_set_up(node.ni, false);
        jump(LNET_SWEEP_INTERVAL);
        expect_get(ticket, -ENETDOWN, 0);
        lnet_ni_set_up(node.ni, true);
    }
    ask(10, LNET_PAYLOAD_FOLLOWS);
    lnet_me_unlink(entry);
    jump(LNET_SWEEP_INTERVAL);
    expect_final(LNET_EVENT_GET, -ENODATA);
}

Test(demand, a_get_is_refused_beyond_4096_or_without_a_message_for_its_reply)
{
    uint64_t first = ask(1, LNET_PAYLOAD_FOLLOWS);

    for (int i = 1; i < 4096; i++)
        arrive(request_from(&far, LNET_GET, 1), 0);
    cr_assert(node_events_waiting(&node) == 4095 && totals()->messages == 4096);
    arrive(request_from(&far, LNET_GET, 1), 0);
    cr_assert(node_events_waiting(&node) == 4096 && totals()->messages == 4096);

    hog_messages(0, node.lnet->limits.messages);
    lnet_on_demand_answer(&node.client, first, 0, 1, 0);
    cr_assert(node_events_waiting(&node) == 4097 && !next_sent());
    cr_assert_eq(node_counter(&node, LNET_RESPONSE_DROPPED), 1);
    lnet_me_unlink(entry);
}

Test(demand, a_direct_get_that_waited_for_its_congested_client_then_waits_for_its_data)
{
    lnet_client_set_congested(&node.client, true);
    accept_header(request_from(&far, LNET_GET, 5), LNET_DIRECT_GET);
    lnet_client_set_congested(&node.client, false);
    uint64_t ticket = node_next_event(&node).lnet.header_data;

    cr_assert_eq(stub->resumes, 0);
    lnet_on_demand_answer(&node.client, ticket, 0, 5, 0);
    expect_get(ticket, 0, 5);
}
