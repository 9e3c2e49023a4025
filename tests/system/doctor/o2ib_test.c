/* The doctor on a node that is on o2ib, and has no EFA. */
#include "support.h"

TestSuite(o2ib, .init = enter_own_network, .fini = daemons_stop);

static struct daemon *prepare(const char *interface)
{
    return daemon_prepare((struct daemon_options){
        .yaml = text_of("net: [{net type: o2ib, interfaces: {0: '%s'}}]\n", interface),
        .environment = WORDS(text_of("SYSFS_PATH=%s", scratch_path("sys"))),
    });
}

Test(o2ib, a_healthy_node_misses_no_efa_and_pings_its_peer)
{
    struct daemon *node = prepare("soft:127.1.0.1");

    cr_assert_str_eq(checks_with(doctor(node, WORDS(NULL)), "failed"), "daemon");
    daemon_restart(node);
    daemon_restart(prepare("soft:127.1.0.2"));
    json_t *checks = doctor(node, WORDS("--timeout", "60", "127.1.0.2@o2ib"));

    cr_assert_str_eq(checks_with(checks, "failed"), "");
    EXPECT_VERDICT(checks, "ok ping", "127.1.0.2@o2ib answers");
    EXPECT_VERDICT(doctor(node, WORDS("127.1.0.3@o2ib")), "failed ping", "UDP port 4791");
}

Test(o2ib, an_interface_without_an_rdma_device_is_named)
{
    json_t *checks = doctor(prepare("lo"), WORDS(NULL));

    EXPECT_VERDICT(checks, "failed interface", "lo is missing from o2ib");
}
