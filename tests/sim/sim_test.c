#include "client.h"
#include "core.h"
#include "lnd/efa/frame.h"
#include "scenario.h"
#include "traffic.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <stdlib.h>

#if defined(EMULATED)
#define SEEDS 100U
#elif defined(__SANITIZE_ADDRESS__)
#define SEEDS 1000U
#else
#define SEEDS 3000U
#endif

#define REPLAYED_SEEDS 10U
#define LARGE 9000U

TestSuite(simulation, .init = sim_catch_crashes);

Test(simulation, every_seed_keeps_the_promise)
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++)
        scenario_run(seed);
    /* A hundred seeds can miss the rarest event. */
    for (unsigned i = 0; SEEDS > 100 && i < TALLIES; i++)
        cr_expect_geq(sim.tallies[i], SEEDS / 100, "too few %s", tally_names[i]);
}

static char *trace_of(uint64_t seed)
{
    char *text;
    size_t length;

    sim.trace = open_memstream(&text, &length);
    scenario_run(seed);
    fclose(sim.trace);
    return text;
}

/* Each time it comes after other seeds, so its memory has other addresses and another past. */
Test(simulation, a_seed_gives_the_same_trace_twice)
{
    char *traces[REPLAYED_SEEDS];

    for (unsigned seed = 0; seed < REPLAYED_SEEDS; seed++)
        traces[seed] = trace_of(seed);
    cr_assert_str_neq(traces[0], traces[1]);
    for (unsigned seed = REPLAYED_SEEDS; seed-- > 0;) {
        char *again = trace_of(seed);
        uint64_t traced_state = sim.random.state;

        cr_assert(strcmp(again, traces[seed]) == 0, "seed %u", seed);
        free(again);
        free(traces[seed]);
        sim.trace = NULL;
        scenario_run(seed);
        cr_assert_eq(sim.random.state, traced_state, "tracing changes seed %u", seed);
    }
}

static const struct host_plan one_rail = {
    .settings = {.transaction_timeout = 10 * SECOND, .recovery_interval = SECOND},
    .tunables = {.peer_timeout = 180, .peer_credits = 128, .credits = 256},
    .rails = 1,
};

static void begin_world(struct conditions conditions)
{
    conditions.latency = 20 * MICROSECOND;
    conditions.send_depth = conditions.receive_depth = 1024;
    conditions.qp_limit = MOCK_QPS_MAX;
    conditions.ah_limit = ADAPTERS_MAX;
    world_begin(&conditions, 0, 20 * MICROSECOND);
}

static void start_two_hosts(uint64_t seed, struct host_plan plan, struct conditions conditions)
{
    sim_begin(seed);
    plan.settings.workers = 1 + draw(WORKERS_MAX);
    plan.tcp_nets = one_in(2);
    begin_world(conditions);
    host_start(host_create(&plan));
    host_start(host_create(&plan));
}

static bool a_read_is_held(void)
{
    return fabric.reads_held != 0;
}

/* Lustre's LU-20496. The reader is the initiator of a GET, and the target of a PUT. */
Test(simulation, a_peer_is_deleted_while_the_completion_of_a_read_is_held_back)
{
    struct host *from = &world.hosts[0];
    struct host *to = &world.hosts[1];

    for (uint64_t seed = 1; seed <= 20; seed++) {
        enum lnet_type type = seed % 2 ? LNET_GET : LNET_PUT;

        start_two_hosts(seed, one_rail, (struct conditions){.read_completion_hold = 3 * SECOND});
        sim.tallies[TALLY_FORGOTTEN] = 0;
        for (unsigned round = 0; round < 2; round++) { /* the second finds the peer anew */
            struct job *entry = traffic_offer(to, type, LARGE);
            struct job *job = traffic_move(from, to->nids, entry, type, 0, LARGE, 8 * SECOND);

            cr_assert(world_run_until(a_read_is_held, SECOND));
            world_run_for(MILLISECOND);
            host_forget(from, to->nids);
            host_forget(to, from->nids);
            world_run_for(2 * SECOND);
            cr_assert_eq(job_status(job), -EINPROGRESS);
            cr_assert(world_run_until(operations_have_ended, 2 * SECOND));
            cr_assert_eq(job_status(job), 0);
        }
        cr_assert_eq(sim.tallies[TALLY_FORGOTTEN], 4);
        jobs_unlink_all();
        cr_assert(world_run_until(world_is_quiet, SECOND));
        world_end();
    }
}

/* The reader owes a DONE, which a kernel would await for ever. The other end has a key out. */
Test(simulation, an_interface_that_is_deleted_in_mid_transfer_lets_it_finish)
{
    struct host *from = &world.hosts[0];
    struct host *to = &world.hosts[1];

    for (uint64_t seed = 1; seed <= 20; seed++) {
        enum lnet_type type = seed % 2 ? LNET_GET : LNET_PUT;
        struct host *deleter = seed & 2 ? from : to;

        start_two_hosts(seed, one_rail, (struct conditions){.read_completion_hold = SECOND / 10});
        struct job *entry = traffic_offer_once(to, type, LARGE);
        struct job *job = traffic_move(from, to->nids, entry, type, 0, LARGE, SECOND);

        cr_assert(world_run_until(a_read_is_held, SECOND));
        host_drain_rail(deleter, 0);
        cr_assert(world_run_until(operations_have_ended, 2 * SECOND));
        world_run_for(MILLISECOND);
        cr_assert_eq(job_status(entry), 0, "seed %ju: %s", seed, strerror(-job_status(entry)));
        if (type == LNET_GET) /* an ACK is a new message, which the interface no longer takes */
            cr_assert_eq(job_status(job), 0, "seed %ju: %s", seed, strerror(-job_status(job)));
        world_end(); /* which checks that nothing is left; rule 3 was checked at the deletion */
    }
}

static uint64_t awaited_frame;

static bool frame_is_posted(void)
{
    return sim.tallies[TALLY_FRAMES] >= awaited_frame;
}

/* A request does not say which life sent it, so its answer goes to the new one. */
Test(simulation, the_last_frame_of_a_life_does_not_disturb_the_next)
{
    struct host *from = &world.hosts[0];
    struct host *to = &world.hosts[1];

    for (uint64_t seed = 1; seed <= 60; seed++) {
        enum lnet_type type = seed % 2 ? LNET_GET : LNET_PUT;

        start_two_hosts(seed, one_rail,
                        (struct conditions){.read_completion_hold = 30 * MILLISECOND});
        awaited_frame = sim.tallies[TALLY_FRAMES] + 1 + seed % 5; /* a handshake and a request */
        traffic_move(from, to->nids, traffic_offer(to, type, 0), type, 0, LARGE, SECOND);
        cr_assert(world_run_until(frame_is_posted, SECOND));
        host_crash(from);
        world_run_for(MICROSECOND);
        host_start(from);

        struct job *entry = traffic_offer(to, type, LARGE);
        struct job *job = traffic_move(from, to->nids, entry, type, 0, LARGE, SECOND);

        cr_assert(world_run_until(operations_have_ended, SECOND));
        cr_assert_eq(job_status(job), 0, "seed %ju: %s", seed, strerror(-job_status(job)));
        world_end();
    }
    cr_assert_gt(sim.tallies[TALLY_STRAGGLERS], 0);
}

/* Lustre's LU-19474. No timer is as short as the time that they get. */
Test(simulation, puts_to_a_cold_peer_wait_for_no_timer_when_done_overtakes_the_completion)
{
    struct job *puts[64];

    for (uint64_t seed = 1; seed <= 10; seed++) {
        start_two_hosts(seed, one_rail,
                        (struct conditions){.send_completion_hold = 5 * MILLISECOND});
        struct job *entry = traffic_offer(&world.hosts[1], LNET_PUT, ARRAY_LENGTH(puts) * LARGE);

        sim.tallies[TALLY_OVERTAKEN] = 0;
        for (unsigned i = 0; i < ARRAY_LENGTH(puts); i++)
            puts[i] = traffic_move(&world.hosts[0], world.hosts[1].nids, entry, LNET_PUT, i * LARGE,
                                   LARGE, SECOND);
        cr_assert(world_run_until(operations_have_ended, LNET_SWEEP_INTERVAL / 5));
        cr_assert_eq(sim.tallies[TALLY_OVERTAKEN], 0, "a PUT has waited for its completion");
        world_run_for(20 * MILLISECOND);
        cr_assert_eq(sim.tallies[TALLY_OVERTAKEN], ARRAY_LENGTH(puts));
        for (unsigned i = 0; i < ARRAY_LENGTH(puts); i++)
            cr_assert_eq(job_status(puts[i]), 0);
        world_end(); /* which checks that each has arrived once */
    }
}

/* Every ping is answered, and also breaks the connection that it took. */
Test(simulation, recovery_does_not_spin_while_sends_arrive_and_fail)
{
    const struct lnet_fault_spec fault = {.action = LNET_FAULT_FAIL_COMPLETION,
                                          .types = 1U << EFA_IMMEDIATE};
    struct host *hosts = world.hosts;
    struct host_plan plan = one_rail;

    plan.rails = 2;
    plan.settings.discovery = true;
    plan.settings.health_sensitivity = 100;
    for (uint64_t seed = 1; seed <= 20; seed++) {
        start_two_hosts(seed, plan, (struct conditions){.send_completion_hold = 200 * MICROSECOND});
        for (unsigned i = 0; i <= seed % 2; i++) { /* at one end, or at both */
            host_add_fault(&hosts[i], &fault);
            traffic_move(&hosts[i], hosts[!i].nids, traffic_offer(&hosts[!i], LNET_PUT, 1),
                         LNET_PUT, 0, 1, SECOND);
        }
        awaited_frame = sim.tallies[TALLY_FRAMES] + 1000;
        cr_assert_not(world_run_until(frame_is_posted, 20 * SECOND), "seed %ju", seed);
        world_end();
    }
}

/* A router, a host on EFA and tcp0, and a host on tcp1. */
static void start_routed_hosts(struct host_plan plan, struct conditions conditions)
{
    static const unsigned tcp_nets[] = {3, 1, 2};
    const unsigned rails = plan.rails;

    sim_begin(1);
    begin_world(conditions);
    for (unsigned i = 0; i < ARRAY_LENGTH(tcp_nets); i++) {
        plan.settings.workers = 1;
        plan.settings.router_memory = i == 0 ? 4 * LNET_MTU : 0;
        plan.tcp_nets = tcp_nets[i];
        plan.rails = tcp_nets[i] & 1 ? rails : 0;
        host_start(host_create(&plan));
    }
}

/* The client's route names the gateway's EFA NID, and a router that hears nothing on tcp0 gives it
 * up. */
Test(simulation, an_idle_client_stays_reachable_on_each_network_that_it_shares_with_its_gateway)
{
    struct host *client = &world.hosts[1];
    struct host *server = &world.hosts[2];
    struct host_plan plan = one_rail;

    plan.settings.discovery = true;
    start_routed_hosts(plan, (struct conditions){0});
    world_run_for(200 * SECOND);
    const struct nid target = host_tcp_nid(client, 0);
    struct job *entry = traffic_offer(client, LNET_PUT, LARGE);
    struct job *job = traffic_move(server, &target, entry, LNET_PUT, 0, LARGE, SECOND);

    cr_assert(world_run_until(operations_have_ended, 2 * SECOND));
    cr_assert_eq(job_status(job), 0, "%s", strerror(-job_status(job)));
    world_end();
}

/* One byte is fetched, or more are PUT, which takes a transfer at the sender. */
static int move(struct host *from, struct host *to, unsigned rail, uint32_t length)
{
    enum lnet_type type = length == 1 ? LNET_GET : LNET_PUT;
    struct job *job = traffic_move(from, &to->nids[rail], traffic_offer(to, type, length), type, 0,
                                   length, SECOND / 2);

    cr_assert(world_run_until(operations_have_ended, 2 * SECOND));
    return job_status(job);
}

/* The rail's new QP has another qkey, and its host sends nothing that would tell of that. */
static unsigned failures_after_restart(struct host *from, struct host *to, unsigned rail,
                                       uint32_t length)
{
    unsigned failures = 0;

    cr_assert_eq(move(from, to, rail, length), 0);
    host_close_rail(to, rail);
    world_run_for(SECOND);
    host_open_rail(to, rail);
    while (move(from, to, rail, length) != 0)
        cr_assert_lt(++failures, 24);
    cr_assert_gt(failures, 0);
    world_end();
    return failures;
}

/* A router awaits no response, so no time-out tells it that its frames are dropped. */
Test(simulation, a_router_finds_that_its_next_hop_has_restarted)
{
    struct host_plan plan = one_rail;

    plan.rails = 2;
    start_routed_hosts(plan, (struct conditions){.wrong_qkey_outcome = 2});
    world_run_for(6 * SECOND);
    failures_after_restart(&world.hosts[2], &world.hosts[1], 1, 1);
}

/* The router's transfers to its next hop time out before any has waited long enough for a probe. */
Test(simulation, a_peer_is_probed_when_a_transfer_to_it_times_out)
{
    struct host_plan plan = one_rail;

    plan.rails = 2;
    plan.settings.transaction_timeout = SECOND;
    start_routed_hosts(plan, (struct conditions){.wrong_qkey_outcome = 2});
    world_run_for(6 * SECOND);
    /* Half a second each. The probe of a peer that has been silent for 10 s would take 20. */
    cr_assert_leq(failures_after_restart(&world.hosts[2], &world.hosts[1], 1, LARGE), 4);
}

Test(simulation, a_restart_is_found_although_each_send_fails_after_its_time_out)
{
    start_two_hosts(1, one_rail,
                    (struct conditions){.wrong_qkey_outcome = 1, .patience = 3 * SECOND});
    failures_after_restart(&world.hosts[0], &world.hosts[1], 0, 1);
}
