/* Two nodes that have just started, and that both send first. */
#include "network.h"

#define ROUNDS (!FULL_RUN ? 10U : SANITIZED ? 50U : 500U)

TestSuite(race, .fini = daemons_stop);

static bool has_only(const struct daemon *node, size_t connections)
{
    return node_connections(node, "ACTIVE") == connections &&
           node_connections(node, NULL) == connections;
}

static void send_first_from_both(struct daemon *a, struct daemon *b, bool in_step)
{
    struct flow *forth = flow_open((struct flow_options){a, b, .count = 2});
    struct flow *back = flow_open((struct flow_options){b, a, .count = 2});

    /* So that each has its message in hand before it can hear from the other. */
    if (in_step) {
        daemon_pause(a);
        daemon_pause(b);
        flows_step();
        daemon_resume(a);
        daemon_resume(b);
    }
    flow_finish(forth);
    flow_finish(back);
    cr_assert(!forth->failed && !back->failed, "statuses %d and %d, and the logs:\n%s\n%s",
              forth->status, back->status, daemon_log(a), daemon_log(b));
}

static void race(const char *const *first, const char *const *second, size_t connections)
{
    const char *no_state = "state_directory: none"; /* or each would ping the other at its start */
    struct daemon *a = node_prepare((struct node){first, .settings = no_state});
    struct daemon *b = node_prepare((struct node){second, .settings = no_state});

    for (unsigned round = 0; round < ROUNDS; round++) {
        daemon_restart(a);
        daemon_restart(b);
        send_first_from_both(round & 1 ? a : b, round & 1 ? b : a, round & 2);
        UNTIL(has_only(a, connections) && has_only(b, connections));
        cr_assert_eq(json_array_size(node_peers(a)), 1);
        cr_assert_eq(json_array_size(node_peers(b)), 1);
    }
}

Test(race, over_tcp_leaves_one_connection_of_each_type)
{
    race(WORDS(tcp_at(1)), WORDS(tcp_at(2)), 3);
}

Test(race, over_efa_leaves_one_connection_each_way)
{
    race(WORDS(efa_at(1)), WORDS(efa_at(2)), 2);
}

Test(race, with_small_nids_leaves_those_of_both)
{
    race(WORDS(efa_at(1), tcp_at(1)), WORDS(efa_at(2), tcp_at(2)), 5);
}

/* The first pings the second from its state file, and may meet the instance that is stopping. */
Test(race, with_small_nids_and_saved_peers_fails_no_request)
{
    struct daemon *a = node_prepare((struct node){.interfaces = WORDS(efa_at(1), tcp_at(1))});
    struct daemon *b = node_prepare((struct node){.interfaces = WORDS(efa_at(2), tcp_at(2))});

    for (unsigned round = 0; round < ROUNDS; round++) {
        daemon_restart(a);
        daemon_restart(b);
        send_first_from_both(round & 1 ? a : b, round & 1 ? b : a, round & 2);
    }
}
