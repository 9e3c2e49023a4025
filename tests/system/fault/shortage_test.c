/*
 * The Nth allocation or verbs call of start-up and of `net add` fails, for every N: nothing leaks,
 * and a retry works (Lustre LU-19693). See failing_calls.c.
 */
#include "system/fault/ledger.h"
#include "system/fault/support.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static struct ledger *ledger;

TestSuite(shortage, .fini = daemons_stop, .timeout = 240);

static struct daemon *prepare_failing(void)
{
    const char *path = scratch_write("ledger", zeroed(sizeof *ledger), sizeof *ledger);
    int file = open(path, O_RDWR | O_CLOEXEC);

    ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    cr_assert_neq(ledger, MAP_FAILED);
    close(file);

    struct daemon_options options = dual_options(2, "");
    options.environment = WORDS(text_of(LEDGER_VARIABLE "=%s", path),
                                text_of("STATE_DIRECTORY=%s", scratch_path(".")));
    struct daemon *daemon = daemon_prepare(options);

    ((const char **)daemon->command.words)[0] = FAILING_EFALNETD;
    return daemon;
}

/* Returns whether the countdown had run out. */
static bool disarm(void)
{
    return atomic_exchange(&ledger->countdown, 0) <= 0;
}

static size_t count_nets(const struct daemon *daemon)
{
    return json_array_size(json_at(daemon_show(daemon, "net show"), "net")) - 1; /* but for lo */
}

static void assert_works(struct daemon *daemon, const struct daemon *peer, const char *type)
{
    struct efalnet *net = daemon_open(daemon);
    struct efalnet_nid target = daemon_nid(peer, type);
    static uint8_t data[BULK];

    memset(data, 0, BULK);
    cr_assert_eq(efalnet_get(net, &target, PORTAL, 0, 0, data, BULK), BULK, "%s\n%s",
                 efalnet_error(), daemon_log(daemon));
    cr_assert_eq(data[BULK - 1], 0xa5);
    handle_close(net);
}

static struct daemon *start_peer(void)
{
    struct daemon *peer = dual_start(1, "");
    struct efalnet_offer *offer;

    MUST(efalnet_offer_open(daemon_open(peer), PORTAL, 0, memset(zeroed(BULK), 0xa5, BULK), BULK,
                            &offer));
    return peer;
}

Test(shortage, at_the_start)
{
    struct daemon *peer = start_peer();
    struct daemon *daemon = prepare_failing();
    unsigned retries = 0;

    for (int64_t n = 1, refused = true; refused; n++) {
        ledger->countdown = n;
        daemon_restart(daemon);
        refused = disarm();
        AWAIT(count_nets(daemon) == 2); /* a device that seemed absent is opened later */
        assert_works(daemon, peer, "efa");
        assert_works(daemon, peer, "tcp");
        daemon_stop(daemon);
        retries += strstr(daemon_log(daemon), FAILING_RETRY) != NULL;
    }
    cr_assert_geq(retries, 40);
}

static int change_net(struct efalnet *net, const char *verb, const char *type, const char *name)
{
    char *reply = NULL;
    int status = efalnet_control(net,
                                 text_of("{\"command\": \"net %s\", \"net type\": \"%s\", "
                                         "\"local NI(s)\": [{\"interfaces\": {\"0\": \"%s\"}}]}",
                                         verb, type, name),
                                 &reply);

    free(reply);
    return status;
}

/* The daemon closes a connection that it has no memory to answer. */
static struct efalnet *reopen(struct efalnet *net, const struct daemon *daemon)
{
    handle_close(net);
    return daemon_open(daemon);
}

/* The daemon has no other network, whose connections would come and go. */
static unsigned starve_net_add(struct daemon *daemon, const struct daemon *peer, const char *type,
                               const char *name)
{
    struct efalnet *net = daemon_open(daemon);
    unsigned failures = 0;

    for (int64_t n = 1, refused = true; refused; n++) {
        int64_t held = ledger->held;
        size_t descriptors = open_descriptors(daemon);

        ledger->countdown = n;
        int status = change_net(net, "add", type, name);
        refused = disarm();
        net = reopen(net, daemon);
        if (status && count_nets(daemon) == 0) { /* else only the answer has failed */
            failures++;
            AWAIT(ledger->held <= held && open_descriptors(daemon) <= descriptors);
            MUST(change_net(net, "add", type, name));
        }
        assert_works(daemon, peer, type);
        MUST(change_net(net, "del", type, name));
    }
    return failures;
}

Test(shortage, in_net_add)
{
    struct daemon *peer = start_peer();
    struct daemon *daemon = prepare_failing();

    daemon_restart(daemon);
    /* Their regions need keys on a new interface. */
    struct client *clients[] = {client_open(daemon), client_open(daemon)};
    const char *device = efa_device_name(daemon->address);

    RUN(daemon, "net", "del", "--net", "efa");
    RUN(daemon, "net", "del", "--net", "tcp");
    cr_assert_geq(starve_net_add(daemon, peer, "efa", device), 25);
    cr_assert_geq(starve_net_add(daemon, peer, "tcp", daemon->address), 8);
    RUN(daemon, "net", "add", "--net", "efa", "--if", device);
    assert_healthy(clients[0], clients[1]);
}
