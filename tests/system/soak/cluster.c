#include "cluster.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PING_BITS (UINT64_C(1) << 63)
#define PING_SIZE 4096
#define GATEWAY_HOST 5

const char *cluster_net_name(unsigned node, enum interface interface)
{
    if (node == ROUTED)
        return "tcp1";
    return interface >= FIRST_EFA ? "efa" : "tcp";
}

static const char *interface_name(unsigned node, enum interface interface)
{
    const char *address =
        loopback_address(10 * node + 1 + (node == ROUTED ? interface : interface % 2));

    return interface >= FIRST_EFA && node != ROUTED ? efa_device_name(address) : address;
}

/* The steady node must have been started before the others. */
static const char *routing(const struct board *board, unsigned node)
{
    const char *gateway = loopback_address(GATEWAY_HOST);
    char efa[EFALNET_NID_TEXT_SIZE];

    if (node == STEADY)
        return text_of("  - {net type: tcp1, local NI(s): [interfaces: {0: '%s'}]}\n"
                       "routing: {enable: 1}\n",
                       gateway);
    if (node == ROUTED)
        return text_of("route: [{net: tcp, gateway: %s@tcp1}, {net: efa, gateway: %s@tcp1}]\n",
                       gateway, gateway);
    return text_of("route: [{net: tcp1, gateway: %s@tcp}, {net: tcp1, gateway: %s}]\n",
                   interface_name(STEADY, FIRST_TCP),
                   efalnet_nid_format(&board->nids[STEADY][FIRST_EFA], efa));
}

static const char *networks(unsigned node)
{
    return text_of(node == ROUTED
                       ? "  - {net type: tcp1, local NI(s): [interfaces: {0: '%s', 1: '%s', 2: "
                         "'%s', 3: '%s'}]}\n"
                       : "  - {net type: tcp, local NI(s): [interfaces: {0: '%s', 1: '%s'}]}\n"
                         "  - {net type: efa, local NI(s): [interfaces: {0: '%s', 1: '%s'}]}\n",
                   interface_name(node, FIRST_TCP), interface_name(node, SECOND_TCP),
                   interface_name(node, FIRST_EFA), interface_name(node, SECOND_EFA));
}

static const char *configuration(const struct board *board, unsigned node)
{
    static const unsigned workers[NODES] = {2, 2, 1, 1};
    const char *state = scratch_path(text_of("state-%u", node));

    cr_assert_eq(mkdir(state, 0700), 0);
    return text_of(
        "net:\n%s%s"
        "global: {transaction_timeout: 4}\n"
        "efalnetd: {workers: %u, accept_port: 9988, router_memory_mib: 4, state_directory: '%s'}\n",
        networks(node), routing(board, node), workers[node], state);
}

static struct board *make_board(void)
{
    static const struct board blank;
    int file = open(scratch_write("board", &blank, sizeof blank), O_RDWR | O_CLOEXEC);
    struct board *board = mmap(NULL, sizeof blank, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

    cr_assert_neq(board, MAP_FAILED);
    close(file);
    return board;
}

static void publish_nids(struct cluster *cluster, unsigned node)
{
    json_t *nets = daemon_show(cluster->daemons[node], "net show");

    for (unsigned i = 0; i < INTERFACES; i++) {
        const char *path = node == ROUTED ? text_of("net/1/local NI(s)/%u/nid", i) /* 0 is lo */
                                          : text_of("net/%u/local NI(s)/%u/nid", 1 + i / 2, i % 2);

        MUST(efalnet_nid_parse(text_at(nets, path), &cluster->board->nids[node][i]));
    }
}

void cluster_start(struct cluster *cluster, uint64_t seed)
{
    /* By default, glibc keeps stacks and large blocks, and counts some free ones as in use. */
    const char *const *gauged =
        WORDS(text_of("LD_PRELOAD=%s", SOAK_GAUGE), text_of("SOAK_BOARD=%s", scratch_path("board")),
              "GLIBC_TUNABLES=glibc.malloc.mmap_threshold=32768:glibc.malloc.tcache_count=0:"
              "glibc.pthread.stack_cache_size=0");

    *cluster = (struct cluster){.board = make_board(), .random = {seed}};
    MUST(efalnet_nid_parse(far_nid(GATEWAY_HOST), &cluster->board->gateway));
    for (unsigned node = 0; node < NODES; node++) {
        cluster->daemons[node] = daemon_start((struct daemon_options){
            .yaml = configuration(cluster->board, node),
            .environment = node == STEADY && MEMORY_IS_MEASURABLE ? gauged : NULL,
        });
        publish_nids(cluster, node);
    }
    for (unsigned client = 0; client < CLIENTS; client++)
        cluster_start_client(cluster, client);
}

void cluster_stop(struct cluster *cluster)
{
    atomic_store(&cluster->board->over, true);
    for (unsigned client = 0; client < CLIENTS; client++)
        process_expect(cluster->clients[client], 0);
}

uint32_t cluster_draw(struct cluster *cluster, uint32_t bound)
{
    return (uint32_t)(random_next(&cluster->random) % bound);
}

uint64_t cluster_tally(const struct cluster *cluster, enum tally kind)
{
    uint64_t sum = 0;

    for (unsigned client = 0; client < CLIENTS; client++)
        sum += atomic_load_explicit(&cluster->board->clients[client].tallies[kind],
                                    memory_order_relaxed);
    return sum;
}

static void expect_running(struct process *process, const char *kind, unsigned index)
{
    if (process->ended || !process_has_ended(process)) /* `ended` is set by our own kills */
        return;
    fprintf(stderr, "%s", process_errors(process));
    cr_assert_fail("%s %u ended by itself, with %d", kind, index, process->status);
}

void cluster_check(struct cluster *cluster)
{
    for (unsigned node = 0; node < NODES; node++)
        expect_running(cluster->daemons[node]->process, "daemon", node);
    for (unsigned client = 0; client < CLIENTS; client++)
        expect_running(cluster->clients[client], "client", client);
}

void cluster_rest(struct cluster *cluster, unsigned number)
{
    atomic_store(&cluster->board->rest, number);
    for (unsigned client = 0; number && client < CLIENTS; client++)
        AWAIT((cluster_check(cluster),
               atomic_load(&cluster->board->clients[client].rested) == number));
}

static int ping(struct efalnet *net, struct efalnet_region *region, struct efalnet_nid source,
                struct efalnet_nid nid)
{
    struct efalnet_event event;
    struct efalnet_transfer get = {
        .region = region,
        .length = PING_SIZE,
        .target = nid,
        .source = source,
        .match_bits = PING_BITS,
        .flags = EFALNET_EXACT_NID,
        .timeout_ms = 1000,
    };

    MUST(efalnet_queue_get(net, &get));
    cr_assert_eq(efalnet_wait(net, &event, 1, PATIENCE_MS), 1, "a ping has no final event");
    return event.status;
}

static void await_answer(struct efalnet *net, struct efalnet_region *region,
                         struct efalnet_nid source, struct efalnet_nid nid)
{
    int64_t until = clock_ms() + PATIENCE_MS;
    char from[EFALNET_NID_TEXT_SIZE];
    char to[EFALNET_NID_TEXT_SIZE];

    for (int status; (status = ping(net, region, source, nid)) < 0; usleep(BEAT_MS * 1000))
        cr_assert_lt(clock_ms(), until, "%s no longer reaches %s: %s",
                     efalnet_nid_format(&source, from), efalnet_nid_format(&nid, to),
                     efalnet_status_text(status));
}

void cluster_await_healing(struct cluster *cluster)
{
    for (unsigned node = 0; node < NODES; node++) {
        struct efalnet *net = daemon_open(cluster->daemons[node]);
        struct efalnet_region *region;

        MUST(efalnet_region_create(net, PING_SIZE, EFALNET_REGION_SINK, &region));
        for (unsigned other = 0; other < NODES; other++) {
            const struct efalnet_nid *ours = cluster->board->nids[node];

            for (unsigned i = 0; i < INTERFACES; i++) {
                struct efalnet_nid theirs = board_target(cluster->board, node, other, i);

                if (node == STEADY && other == ROUTED) {
                    await_answer(net, region, cluster->board->gateway, theirs);
                    continue;
                }
                await_answer(net, region, ours[i], theirs);
                await_answer(net, region, ours[i ^ 1], theirs); /* across the rails */
            }
        }
        handle_close(net);
    }
}

void cluster_kill_daemon(struct cluster *cluster, unsigned node, int signal_number)
{
    struct daemon *daemon = cluster->daemons[node];

    atomic_fetch_add(&cluster->board->lives[node], 1);
    if (signal_number == SIGKILL)
        daemon_kill(daemon);
    else
        daemon_stop(daemon);

    const char *report = strstr(daemon_log(daemon), "Sanitizer"); /* that SIGKILL cut short */

    cr_assert_null(report, "daemon %u: %s", node, report);
}

void cluster_start_daemon(struct cluster *cluster, unsigned node)
{
    daemon_restart(cluster->daemons[node]);
    atomic_fetch_add(&cluster->board->lives[node], 1);
}

void cluster_kill_client(struct cluster *cluster, unsigned client)
{
    process_kill(cluster->clients[client]);

    const char *complaint = process_errors(cluster->clients[client]);

    cr_assert_str_empty(complaint, "client %u: %s", client, complaint);
}

void cluster_start_client(struct cluster *cluster, unsigned client)
{
    cluster->clients[client] = process_start((struct command){
        .words =
            WORDS(SOAK_CLIENT, scratch_path("board"), cluster->daemons[client % NODES]->socket_path,
                  text_of("%u", client), text_of("%" PRIu64, random_next(&cluster->random))),
    });
}

void cluster_change_net(struct cluster *cluster, unsigned node, const char *verb,
                        enum interface interface)
{
    process_expect(ctl_run(cluster->daemons[node],
                           WORDS("net", verb, "--net", cluster_net_name(node, interface), "--if",
                                 interface_name(node, interface))),
                   0);
}
