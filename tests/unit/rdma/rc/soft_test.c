/* What only the software device can be made to do. */
#include "rdma/soft/rc/model.h"
#include "support.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <unistd.h>

Test(names, a_name_gives_the_address_and_the_rules)
{
    static const char *const wrong[] = {"ib0",
                                        "soft:",
                                        "soft:1.2.3",
                                        "soft:127.0.0.2/",
                                        "soft:127.0.0.2/roce",
                                        "soft:127.100.100.1000",
                                        "soft:127.000000000.0.2"};
    struct in_addr address;
    enum rc_device_kind kind;

    cr_assert(rc_soft_name_parse("soft:127.0.0.2", &address, &kind));
    cr_assert(kind == RC_SOFT_ROCE && address.s_addr == htonl(0x7f000002));
    cr_assert(rc_soft_name_parse("soft:127.0.0.3/iwarp", &address, &kind));
    cr_assert(kind == RC_SOFT_IWARP && address.s_addr == htonl(0x7f000003));
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++)
        cr_assert(!rc_soft_name_parse(wrong[i], &address, &kind), "%s", wrong[i]);
}

SOFT_RC_TEST(the_device_describes_itself)
{
    const struct verbs_device_info *verbs = verbs_device_info(rc_device_verbs(bench.device));
    const struct rc_device_info *info = rc_device_info(bench.device);
    struct in_addr address;
    enum rc_device_kind kind;

    cr_assert(rc_soft_name_parse(verbs->name, &address, &kind), "%s", verbs->name);
    cr_assert(kind == bench.options.kind && address.s_addr == bench.options.address.s_addr);
    cr_assert(verbs->software && verbs->numa_node == -1 && !info->may_miss_first_frame);
    cr_assert(info->is_iwarp == (kind == RC_SOFT_IWARP) && info->has_windows == !info->is_iwarp);
    cr_assert_eq(verbs_device_fd(rc_device_verbs(bench.device)), -1);
}

/* A second loopback address of this process. */
static struct in_addr neighbour(void)
{
    return (struct in_addr){bench.options.address.s_addr ^ htonl(0x00c00000)};
}

static void expect_no_listener(void)
{
    struct end *active = start_connect(neighbour(), "request");

    STEP_UNTIL(!active->connection);
    cr_assert_eq(active->failure.kind, bench.is_iwarp ? RC_REJECTED : RC_NO_LISTENER);
    cr_assert_eq(active->failure.data.length, 0);
}

static struct rc_device *open_neighbour(enum rc_device_kind kind, uint16_t port)
{
    struct rc_device_options options = bench.options;
    struct rc_device *device;
    struct error error;

    options.kind = kind;
    options.address = neighbour();
    options.port = port;
    cr_assert_eq(rc_device_open(&options, &device, &error), 0, "%s", error.text);
    rc_device_start(device);
    return device;
}

SOFT_RC_TEST(nothing_listens_without_a_device_or_on_another_port)
{
    expect_no_listener();
    struct rc_device *other = open_neighbour(bench.options.kind, 987);

    expect_no_listener();
    rc_device_close(other);
}

SOFT_RC_TEST(roce_and_iwarp_do_not_connect)
{
    struct rc_device *other =
        open_neighbour(bench.is_iwarp ? RC_SOFT_ROCE : RC_SOFT_IWARP, bench.options.port);
    struct end *active = start_connect(neighbour(), "request");

    STEP_UNTIL(!active->connection);
    cr_assert_eq(active->failure.kind, RC_UNREACHABLE);
    rc_device_close(other);
}

SOFT_RC_TEST(the_passive_side_may_send_first_except_on_iwarp)
{
    struct end *active = start_connect(bench.options.address, "request");
    struct end *passive = accept_next("answer");

    STEP_UNTIL(passive->is_established);
    send_text(passive, "first", 0);
    STEP_UNTIL(passive->completion_count == 1);
    cr_assert_eq(passive->completions[0].ok, !bench.is_iwarp);
    STEP_UNTIL(bench.is_iwarp ? !active->connection : active->frame_count == 1);
}

SOFT_RC_TEST(a_write_from_memory_that_is_not_registered_fails)
{
    struct pair pair = connect_pair();
    struct verbs_region *source = make_region(100, 1);
    static struct grant grant;

    make_grant(pair.passive, &grant, make_region(101, 0), 0, 101);
    write_from(pair.active, source, grant.grant.remote, 101);
    STEP_UNTIL(!pair.active->connection);
    cr_assert_eq(pair.active->failure.kind, RC_LOCAL_ERROR);
    cr_assert(!pair.active->completions[0].ok);
}

static void expect_loss(enum rdma_cm_event_type event, const char *cause)
{
    struct pair pair = connect_pair();

    soft_rc_raise(rc_device_verbs(bench.device), event);
    soft_rc_raise(rc_device_verbs(bench.device), event);
    STEP_UNTIL(!pair.active->connection && !pair.passive->connection);
    struct end *late = start_connect(bench.options.address, "request");

    STEP_UNTIL(!late->connection);
    cr_assert_eq(bench.losses, 1);
    cr_assert_eq(pair.active->failure.kind, RC_LOCAL_ERROR);
    cr_assert(strstr(pair.active->failure.cause.text, cause));
    cr_assert(strstr(late->failure.cause.text, cause));
}

SOFT_RC_TEST(a_removed_device_fails_its_connections_and_is_reported_once)
{
    expect_loss(RDMA_CM_EVENT_DEVICE_REMOVAL, "removed");
}

SOFT_RC_TEST(so_does_a_changed_address)
{
    expect_loss(RDMA_CM_EVENT_ADDR_CHANGE, "moved");
}

static int open_socket(void)
{
    struct sockaddr_in device = {AF_INET, htons(SOFT_RC_PORT), bench.options.address, {0}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    cr_assert_eq(connect(fd, (struct sockaddr *)&device, sizeof device), 0);
    return fd;
}

static bool has_ended(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0) == 1;
}

SOFT_RC_TEST(silent_sockets_and_other_protocols_keep_no_peer_out)
{
    static const char request[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    int fds[SOFT_RC_SILENT_MAX + 2];

    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++) {
        fds[i] = open_socket();
        step();
    }
    cr_assert_eq(write(fds[9], request, sizeof request), sizeof request);
    STEP_UNTIL(has_ended(fds[0]) && has_ended(fds[9]));
    connect_pair();
    cr_assert(!has_ended(fds[10]));
    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        close(fds[i]);
}
