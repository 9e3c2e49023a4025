/* The watch on interfaces, in a network namespace. */
#include "support.h"

#include <arpa/inet.h>
#include <errno.h>
#include <unistd.h>

#define MAKE_LINK "ip link add rail type veth peer name far && ip link set far up"

static struct worker control;
static struct netifs *host;
static struct netif_address address;
static struct error error;
static unsigned changes;

static void note_change(void *context)
{
    ++*(unsigned *)context;
}

static void open_host(void)
{
    enter_namespace();
    cr_assert_eq(worker_init(&control, now, 0, &error), 0);
    cr_assert_eq(netifs_open(&control, note_change, &changes, &host, &error), 0);
}

static void end(void)
{
    netifs_close(host);
    worker_destroy(&control);
    world_end();
}

TestSuite(host, .init = tcp_world_begin, .fini = end, .timeout = 120);

static void wait_a_moment(void)
{
    usleep(5000);
    worker_step(&control, now);
}

/* The kernel announces an IPv6 address from a work queue, perhaps after the command has ended. */
static void change(const char *command)
{
    unsigned before = changes;

    run_command(command);
    worker_step(&control, now);
    for (int i = 0; i < 1000 && changes == before; i++)
        wait_a_moment();
    cr_assert_gt(changes, before, "unnoticed: %s", command);
}

/* The kernel may take a second to announce a carrier. */
static void await_up(bool up)
{
    for (int i = 0; i < 1000 && netifs_is_up(host, &address) != up; i++)
        wait_a_moment();
    cr_assert_eq(netifs_is_up(host, &address), up);
}

static void check_resolves(const char *name, bool prefer_ipv6, const char *expected)
{
    char text[INET6_ADDRSTRLEN];

    for (int i = 0; i < 1000 && netifs_resolve(host, name, prefer_ipv6, &address, &error); i++)
        wait_a_moment();
    cr_assert_eq(netifs_resolve(host, name, prefer_ipv6, &address, &error), 0, "%s", error.text);
    cr_assert_str_eq(inet_ntop(address.family, address.bytes, text, sizeof text), expected);
}

static void check_fails(const char *name, int code)
{
    cr_assert_eq(netifs_resolve(host, name, false, &address, &error), code);
    cr_assert_not_null(strstr(error.text, name));
}

Test(host, resolves_names_and_addresses)
{
    open_host();
    check_resolves("lo", false, "127.0.0.1");
    check_resolves("lo", true, "::1");
    check_resolves("127.4.5.6", true, "127.4.5.6");
    cr_assert(netifs_is_up(host, &address));
    check_fails("rail", -ENODEV);
    check_fails("10.9.0.1", -ENODEV);
    check_fails("0.0.0.0", -EINVAL);
    check_fails("fe80::1", -EINVAL);

    /* While the link is down, duplicate detection cannot end. */
    change(MAKE_LINK " && ip address add fe80::1/64 dev rail nodad && "
                     "ip address add fd00::1/64 dev rail");
    check_fails("rail", -ENODEV);
    check_fails("fd00::1", -ENODEV);
    change("ip address add fd00::2/64 dev rail nodad");
    check_resolves("rail", false, "fd00::2");
    change("ip address add 10.9.0.1/24 dev rail && "
           "ip address add 10.9.0.2/24 dev rail label rail:1");
    check_resolves("rail", false, "10.9.0.1");
    check_resolves("rail", true, "fd00::2");
    check_resolves("rail:1", true, "10.9.0.2");
}

Test(host, finds_the_interface_of_the_best_default_route)
{
    char name[64];

    open_host();
    cr_assert_eq(netifs_default_interface(host, name, sizeof name, &error), -ENODEV);
    change(MAKE_LINK " && ip link set rail up && ip route add 10.0.0.0/8 dev rail && "
                     "ip route add default dev rail table 7 && ip -6 route add default dev far");
    cr_assert_eq(netifs_default_interface(host, name, sizeof name, &error), 0);
    cr_assert_str_eq(name, "far");
    run_command("ip route add default dev far metric 9 && ip route add default dev rail metric 5");
    cr_assert_eq(netifs_default_interface(host, name, sizeof name, &error), 0);
    cr_assert_str_eq(name, "rail");
}

Test(host, follows_the_link_its_carrier_and_its_address)
{
    open_host();
    change(MAKE_LINK " && ip address add 10.9.0.1/24 dev rail");
    check_resolves("10.9.0.1", false, "10.9.0.1");
    await_up(false);
    change("ip link set rail up");
    await_up(true);
    change("ip link set far down");
    await_up(false);
    change("ip link set far up");
    await_up(true);
    change("ip address flush dev rail");
    await_up(false);
    change("ip link delete rail");
    change(MAKE_LINK " && ip address add 10.9.0.1/24 dev rail && ip link set rail up");
    await_up(true);
}

Test(host, survives_more_notices_than_its_socket_holds)
{
    open_host();
    change("for i in $(seq 4000); do echo link set lo mtu $((2000 + i)); done | ip -batch - && "
           "ip address add 10.9.0.1/32 dev lo");
    check_resolves("10.9.0.1", false, "10.9.0.1");
    change("ip address delete 10.9.0.1/32 dev lo");
    await_up(false);
}
