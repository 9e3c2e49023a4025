/*
 * A limit of the device is reached: the error names it, and other clients go on (libfabric 9356
 * and 9739). tests/system/device has the limits that start-up meets.
 */
#include "system/fault/support.h"

#define MIB (1 << 20)

static struct client *from;
static struct client *to;

TestSuite(limit, .fini = daemons_stop, .timeout = 240);

/* efa_0 is in use, and efa_1 is not. */
static struct daemon *start(const char *first, const char *second, const char *memlock)
{
    struct daemon *daemon = daemon_start((struct daemon_options){
        .host = 1,
        .workers = 4,
        .environment = WORDS(text_of("EFA_MODEL=address=%s%s address=%s,name=efa_1,"
                                     "pci=0000:01:00.0%s",
                                     loopback_address(1), first, loopback_address(2), second),
                             memlock),
    });

    from = client_open(daemon);
    to = client_start(1);
    assert_healthy(from, to);
    return daemon;
}

static void assert_all_go_on(void)
{
    assert_healthy(from, to);
    assert_healthy(to, from);
}

static struct process *add_second(const struct daemon *daemon)
{
    return ctl_start(daemon, WORDS("net", "add", "--net", "efa1", "--if", "efa_1"));
}

Test(limit, net_add_meets_one_of_the_device)
{
    static const char *const cases[][2] = {
        {",qps=2", "limit of 2 queue pairs"},
        {",cqs=2", "limit of 2 completion queues"},
        {",keys=3", "the device is out of keys"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct daemon *daemon = start("", cases[i][0], NULL);

        assert_fails(add_second(daemon), 1, cases[i][1]);
        assert_all_go_on();
        daemons_stop();
    }
}

Test(limit, a_region_is_pinned_only_by_the_devices_that_use_it)
{
    struct daemon *daemon = start("", "", "EFA_MODEL_MEMLOCK=393216");
    struct efalnet *net = daemon_open(daemon);
    struct efalnet_region *region;

    MUST(efalnet_region_create(net, 96 * MIB, EFALNET_REGION_SOURCE, &region));
    cr_assert_eq(put_from_region(net, region, to->nid), -ENODATA);
    process_expect(add_second(daemon), 0);
    /* The limit leaves room for this one on one device, but not on both. */
    MUST(efalnet_region_create(net, 96 * MIB, EFALNET_REGION_SOURCE, &region));
    cr_assert_eq(put_from_region(net, region, to->nid), -ENODATA);
    assert_all_go_on();
}

Test(limit, a_client_takes_the_last_key)
{
    struct daemon *daemon = start(",keys=32", "", NULL);
    struct efalnet *greedy = daemon_open(daemon);
    struct efalnet_region *region;
    int status = -ENODATA;

    for (unsigned i = 0; i < 32 && status == -ENODATA; i++) {
        MUST(efalnet_region_create(greedy, MIB, EFALNET_REGION_SOURCE, &region));
        status = put_from_region(greedy, region, to->nid);
    }
    cr_assert_eq(status, -ENOMEM);
    ASSERT_CONTAINS(daemon_log(daemon), "the device is out of keys");
    assert_all_go_on();
}

/* A transfer that is never answered keeps the only handle from being evicted. */
Test(limit, a_new_peer_finds_no_address_handle)
{
    struct daemon *daemon = start(",ahs=2", "", NULL); /* one is its own */
    struct client *holder = client_open(daemon);
    struct client *unlucky = client_open(daemon);

    RUN(to->daemon, "fault", "point", "add", "--step=PUTR_DONE", "--action=withhold", "--count=1");
    client_put(holder, to, (struct efalnet_transfer){.length = BULK});
    MUST(efalnet_submit(holder->net));
    AWAIT(rule_counter(to->daemon, "struck") == 1);
    RUN(daemon, "set", "retry_count", "0");
    client_put(unlucky, client_start(1), (struct efalnet_transfer){.flags = EFALNET_EXACT_NID});
    MUST(efalnet_submit(unlucky->net));
    assert_all_go_on();
    EXPECT_EVENT(unlucky, SEND, -ENOBUFS);
    ASSERT_CONTAINS(efalnet_status_text(-ENOBUFS), "limit of address handles");
    ASSERT_CONTAINS(daemon_log(daemon), "limit of 2 address handles");
    assert_all_go_on();
}
