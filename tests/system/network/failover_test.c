/* Two rails between two namespaces, and one of them cut in mid-stream. */
#include "network.h"

#include <unistd.h>

#define TIMEOUT_MS 3000
#define STREAK 100

TestSuite(failover, .fini = daemons_stop);

struct cut {
    bool at_sender;
    const char *make;
    const char *mend;
};

#define LINK_DOWN "ip link set rail0 down", "ip link set rail0 up"

static const struct cut near_link = {true, LINK_DOWN};
static const struct cut far_link = {false, LINK_DOWN};
static const struct cut silence = {
    false,
    "nft 'table inet cut { chain in { type filter hook input priority 0; iif rail0 drop; }; "
    "chain out { type filter hook output priority 0; oif rail0 drop; }; }'",
    "nft delete table inet cut",
};

static struct daemon *start_in(const struct space *space, const char *net)
{
    space_plug(space, 0);
    space_plug(space, 1);
    return node_start((struct node){
        strcmp(net, "tcp") != 0 ? WORDS(text_of("%s soft:10.0.0.%u", net, space->host),
                                        text_of("%s soft:10.0.1.%u", net, space->host))
                                : WORDS("tcp rail0", "tcp rail1"),
        .space = space,
    });
}

static bool has_given_up(const struct daemon *node, const char *nid)
{
    return strcmp(text_at(node_interface(node, 0), "status"), "down") == 0 ||
           node_health_of(node, nid) < 1000;
}

static void cut_and_mend(const char *net, struct cut cut)
{
    const struct space *near = space_create();
    const struct space *far = space_create();
    struct daemon *a = start_in(near, net);
    struct daemon *b = start_in(far, net);
    const char *cut_nid = node_nid(b, 0);
    const char *other_nid = node_nid(b, 1);
    struct flow *flow = flow_open((struct flow_options){a, b, .timeout_ms = TIMEOUT_MS});

    UNTIL(tally_of(flow->targets, cut_nid) >= STREAK &&
          tally_of(flow->targets, other_nid) >= STREAK);
    space_enter(cut.at_sender ? near : far);
    struct process *knife = process_start((struct command){.words = WORDS("sh", "-c", cut.make)});
    UNTIL(process_has_ended(knife));
    process_expect(knife, 0);

    int64_t cut_at = clock_ms();
    UNTIL(has_given_up(a, cut_nid));
    flow_await_streak(flow, STREAK);
    /* Time is judged only in the run that has the machine to itself. */
    cr_assert_lt(clock_ms() - cut_at, FULL_RUN ? 2000 : PATIENCE_MS);

    /* What was on the rail when it was cut ends by its time-out. Nothing else may fail. */
    flow->timeout_ms = PATIENCE_MS / 2;
    flow_await_earlier(flow);
    unsigned lost = flow->failed;
    flow_await_streak(flow, STREAK);

    if (access("/proc/sys/net/ipv4/tcp_rto_max_ms", F_OK) == 0)
        space_run(near,
                  "! ss -Htin state established dport = 988 | grep -P 'rto:(?!1000 )\\d{4}' >&2");
    space_run(cut.at_sender ? near : far, "%s", cut.mend);
    UNTIL(!has_given_up(a, cut_nid));
    flow_clear_tallies(flow);
    flow_await_streak(flow, STREAK);
    UNTIL(tally_of(flow->targets, cut_nid) >= STREAK &&
          tally_of(flow->targets, other_nid) >= STREAK);
    cr_assert_eq(flow_finish(flow)->failed, lost, "%s", efalnet_status_text(flow->status));
}

Test(failover, tcp_when_our_link_goes_down)
{
    cut_and_mend("tcp", near_link);
}

Test(failover, tcp_when_the_peers_link_goes_down)
{
    cut_and_mend("tcp", far_link);
}

Test(failover, tcp_when_packets_vanish)
{
    cut_and_mend("tcp", silence);
}

Test(failover, efa_when_our_link_goes_down)
{
    cut_and_mend("efa", near_link);
}

Test(failover, efa_when_the_peers_link_goes_down)
{
    cut_and_mend("efa", far_link);
}

Test(failover, efa_when_packets_vanish)
{
    cut_and_mend("efa", silence);
}

Test(failover, o2ib_when_our_link_goes_down)
{
    cut_and_mend("o2ib", near_link);
}

Test(failover, o2ib_when_packets_vanish)
{
    cut_and_mend("o2ib", silence);
}

/* As with a wrong security group. The time includes the first discovery. */
static void fall_back_at_first_contact(unsigned rails, size_t named)
{
    const struct space *spaces[] = {space_create(), space_create()};
    struct daemon *nodes[2];

    for (unsigned i = 0; i < 2; i++) {
        const char *interfaces[10] = {"tcp rail0"};

        for (unsigned rail = 0; rail < rails; rail++) {
            space_plug(spaces[i], rail);
            interfaces[1 + rail] = text_of("efa soft:10.0.%u.%u", rail, spaces[i]->host);
        }
        space_run(spaces[i], "nft 'table inet cut { chain in { type filter hook input priority 0; "
                             "tcp dport 9880 drop; }; }'");
        nodes[i] = node_start((struct node){interfaces, .space = spaces[i]});
    }
    struct flow *flow = flow_open(
        (struct flow_options){nodes[0], nodes[1], node_nid(nodes[1], named), .count = 40});
    int64_t began_at = clock_ms();

    cr_assert_eq(flow_finish(flow)->failed, 0, "%s", efalnet_status_text(flow->status));
    cr_assert_lt(clock_ms() - began_at, FULL_RUN ? 2000 : 6000);
    cr_assert_eq(tally_of(flow->targets, node_nid(nodes[1], 0)), 40);
    AWAIT(strstr(daemon_log(nodes[0]), "cause: EFA gets no answer; check that the security group"));
}

Test(failover, to_tcp_when_one_efa_rail_is_blocked)
{
    fall_back_at_first_contact(1, 0);
}

Test(failover, to_tcp_when_eight_efa_rails_are_blocked)
{
    fall_back_at_first_contact(8, 0);
}

Test(failover, to_tcp_when_a_blocked_efa_nid_is_named)
{
    fall_back_at_first_contact(8, 1);
}
