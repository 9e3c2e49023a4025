/* What a host can do to a daemon: blocked files, no descriptors, and the kernel's own LNet. */
#include "network.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

TestSuite(host, .fini = daemons_stop, .timeout = 300);

static struct daemon *start_at(unsigned host, const char *settings)
{
    return node_start((struct node){WORDS(tcp_at(host)), .settings = settings});
}

static const char *state_of(const struct daemon *node, const char *file)
{
    return text_of("%s.state%s", node->socket_path, file);
}

static void talk(struct daemon *from, struct daemon *to)
{
    flow_run((struct flow_options){from, to, .count = 1});
}

Test(host, each_socket_has_its_own_state_unless_that_is_turned_off)
{
    struct daemon *a = start_at(1, NULL);
    struct daemon *b = start_at(2, NULL);
    struct daemon *c = start_at(3, "state_directory: none");

    talk(a, b);
    talk(c, b);
    daemons_stop();
    ASSERT_CONTAINS(file_read(state_of(a, "/peers.json"), NULL), tcp_nid(2));
    ASSERT_CONTAINS(file_read(state_of(b, "/peers.json"), NULL), tcp_nid(1));
    cr_assert(access(state_of(c, ""), F_OK) != 0 && access("none", F_OK) != 0);
}

Test(host, a_default_state_directory_that_others_can_change_is_not_used)
{
    struct daemon *a = node_prepare((struct node){.interfaces = WORDS(tcp_at(1))});

    cr_assert(mkdir(state_of(a, ""), 0) == 0 && chmod(state_of(a, ""), 0777) == 0);
    daemon_restart(a);
    talk(a, start_at(2, NULL));
    daemon_stop(a);
    ASSERT_CONTAINS(daemon_log(a), "is not a folder that only this user can change");
    cr_assert_neq(access(state_of(a, "/peers.json"), F_OK), 0);
}

Test(host, a_state_file_whose_write_blocks_does_not_delay_the_stop)
{
    struct daemon *a = start_at(1, text_of("state_directory: %s", scratch_path(".")));

    cr_assert_eq(mkfifo(scratch_path("peers.json.new"), 0600), 0);
    talk(a, start_at(2, NULL));
    daemon_stop(a);
    ASSERT_CONTAINS(daemon_log(a), "gave up waiting for");
}

Test(host, a_state_file_whose_open_blocks_is_read_after_the_start)
{
    const char *text =
        text_of("{\"version\": 1, \"peers\": [{\"interface\": \"%s\", \"nid\": \"%s\"}]}",
                loopback_address(1), tcp_nid(2));
    int file = open(scratch_write("peers.json", text, strlen(text)), O_RDWR | O_CLOEXEC);

    /* Another process's open() waits until the lease is given up. */
    signal(SIGIO, SIG_IGN);
    if (fcntl(file, F_SETLEASE, F_WRLCK) != 0)
        cr_skip_test("this file system has no leases");
    start_at(2, NULL);
    struct daemon *a = start_at(1, text_of("state_directory: %s", scratch_path(".")));

    cr_assert_eq(json_array_size(node_peers(a)), 0);
    close(file);
    AWAIT(node_peer_ni(a, tcp_nid(2)));
}

static bool pipe_has(int reader, const char *text)
{
    static char seen[1 << 20];
    static size_t length;
    ssize_t got = read(reader, seen + length, sizeof seen - 1 - length);

    length += got > 0 ? got : 0;
    return memmem(seen, length, text, strlen(text));
}

static void fill_pipe(int writer)
{
    while (write(writer, "................", 16) > 0)
        continue;
}

Test(host, a_full_standard_error_stops_nothing_and_lost_lines_are_counted)
{
    const char *path = scratch_path("log");

    cr_assert_eq(mkfifo(path, 0600), 0);
    int fifo = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    struct daemon *a = daemon_prepare(
        (struct daemon_options){.prefix = WORDS("sh", "-c", "exec \"$@\" 2>\"$0\"", path)});

    a->process = process_start(a->command);
    AWAIT(pipe_has(fifo, "ready at"));
    fill_pipe(fifo);
    struct efalnet *net = daemon_open(a);

    for (unsigned i = 0; i < 140; i++)
        control_ask(net, "reload", ""); /* each logs a line, and 128 can wait */
    AWAIT(pipe_has(fifo, "lines were dropped"));
    fill_pipe(fifo);
    daemon_stop(a);
}

static int tcp_socket_at(unsigned host, uint16_t port, struct sockaddr_in *address)
{
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
    inet_pton(AF_INET, loopback_address(host), &address->sin_addr);
    return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

Test(host, an_administrator_can_ask_when_no_descriptor_is_left)
{
    struct daemon *a = start_at(1, NULL);
    rlim_t most = open_descriptors(a) + 16;
    int callers[64];
    struct sockaddr_in address;
    struct rlimit plenty;

    cr_assert_eq(prlimit(a->process->pid, RLIMIT_NOFILE, NULL, &plenty), 0);
    cr_assert_eq(
        prlimit(a->process->pid, RLIMIT_NOFILE, &(struct rlimit){most, plenty.rlim_max}, NULL), 0);
    for (size_t i = 0; i < sizeof callers / sizeof *callers; i++) {
        callers[i] = tcp_socket_at(1, UNPRIVILEGED_PORT, &address);
        cr_assert_eq(connect(callers[i], (struct sockaddr *)&address, sizeof address), 0);
    }
    process_await(a->process, "Too many open files");
    for (unsigned i = 0; i < 20; i++)
        cr_assert_eq(statistic(a, "errors"), 0);
    ASSERT_CONTAINS(daemon_log(a), "only administrators");
    for (size_t i = 0; i < sizeof callers / sizeof *callers; i++)
        close(callers[i]);
    cr_assert_eq(prlimit(a->process->pid, RLIMIT_NOFILE, &plenty, NULL), 0);
    talk(start_at(2, NULL), a);
}

static bool can_bind(unsigned host)
{
    struct sockaddr_in address;
    int plain = tcp_socket_at(host, UNPRIVILEGED_PORT, &address);
    bool bound = bind(plain, (struct sockaddr *)&address, sizeof address) == 0;

    close(plain);
    return bound;
}

/* The peer is paused, so the daemon is the first to close. TIME_WAIT would last 60 s. */
static void assert_port_is_freed(void (*end)(struct daemon *))
{
    struct daemon *a = start_at(1, NULL);
    struct daemon *b = start_at(2, NULL);

    talk(b, a);
    daemon_pause(b);
    end(a);
    int64_t ended = clock_ms();

    daemon_resume(b);
    AWAIT(can_bind(1) || clock_ms() > ended + 5000);
    cr_assert(can_bind(1));
}

Test(host, the_port_is_free_after_a_stop)
{
    assert_port_is_freed(daemon_stop);
}

Test(host, the_port_is_free_after_a_kill)
{
    assert_port_is_freed(daemon_kill);
}

Test(host, the_kernel_can_bind_the_port_while_a_closed_connection_still_sends)
{
    struct daemon *a = start_at(1, NULL);
    struct daemon *b = start_at(2, NULL);
    struct sockaddr_in address;
    int kernel = tcp_socket_at(1, UNPRIVILEGED_PORT, &address);

    talk(b, a);
    UNTIL(node_connections(a, "ACTIVE") == 3);
    flow_open((struct flow_options){a, b, .count = 256});
    daemon_pause(b);
    UNTIL(statistic(a, "send_count") >= 200);
    daemon_kill(a);
    cr_assert_not(can_bind(1), "no connection is left");
    cr_assert_eq(setsockopt(kernel, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int)), 0);
    cr_assert_eq(bind(kernel, (struct sockaddr *)&address, sizeof address), 0);
    daemon_resume(b);
}

/*
 * Taking the place of kernel LNet, which plain sockets play in a namespace of their own.
 */

#define KERNEL_ADDRESS "127.0.0.2"

/* `option` is SO_REUSEPORT for the kernel. Returns -1 if the port is taken. */
static int listen_with(int option, const char *address)
{
    struct addrinfo *found;

    cr_assert_eq(
        getaddrinfo(address, "988", &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found), 0);
    int listener = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    cr_assert_eq(setsockopt(listener, SOL_SOCKET, option, &(int){1}, sizeof(int)), 0);
    if (bind(listener, found->ai_addr, found->ai_addrlen) != 0 || listen(listener, 1) != 0) {
        close(listener);
        listener = -1;
    }
    freeaddrinfo(found);
    return listener;
}

/* Closes the listener and a connection to it, which still sends until the result is closed. */
static int leave_connection(int listener, bool still_sends)
{
    static const char data[65536];
    const struct sockaddr_in address = {AF_INET, htons(988),
                                        .sin_addr = {inet_addr(KERNEL_ADDRESS)}};
    int caller = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    cr_assert_eq(connect(caller, (const struct sockaddr *)&address, sizeof address), 0);
    int accepted = accept4(listener, NULL, NULL, SOCK_NONBLOCK);

    cr_assert_geq(accepted, 0);
    while (still_sends && write(accepted, data, sizeof data) > 0)
        continue;
    close(accepted);
    close(listener);
    return caller;
}

static struct node in_the_kernels_place(void)
{
    static const char *const interfaces[] = {"tcp " KERNEL_ADDRESS, NULL};
    const struct node node = {interfaces, .space = space_create()};

    space_enter(node.space);
    return node;
}

static void talk_to(struct daemon *to, const struct space *space)
{
    talk(node_start((struct node){WORDS("tcp 127.0.0.3"), .space = space}), to);
}

Test(host, the_port_is_taken_over_from_the_kernels_closed_connections_and_is_not_shared)
{
    const char *const addresses[] = {KERNEL_ADDRESS, "::"};

    for (unsigned i = 0; i < 4; i++) {
        const struct node node = in_the_kernels_place();
        int caller = leave_connection(listen_with(SO_REUSEPORT, addresses[i / 2]), i % 2);

        if (i % 2 == 0)
            close(caller); /* which leaves TIME_WAIT */
        cr_assert_eq(listen_with(SO_REUSEADDR, KERNEL_ADDRESS), -1, "no connection is left");
        struct daemon *a = node_start(node);

        cr_assert_not_null(node_interface(a, 0), "%s", daemon_log(a));
        space_enter(node.space);
        cr_assert_eq(listen_with(SO_REUSEPORT, addresses[i / 2]), -1, "case %u", i);
        talk_to(a, node.space);
    }
}

Test(host, the_port_is_not_taken_from_a_listener_that_would_share_it)
{
    const char *const addresses[] = {KERNEL_ADDRESS, "0.0.0.0", "::", ("::ffff:" KERNEL_ADDRESS)};

    for (size_t i = 0; i < sizeof addresses / sizeof *addresses; i++) {
        const struct node node = in_the_kernels_place();

        close(leave_connection(listen_with(SO_REUSEPORT, addresses[i]), false));
        cr_assert_geq(listen_with(SO_REUSEPORT, addresses[i]), 0);
        ASSERT_CONTAINS(process_errors(process_expect(process_run(node_prepare(node)->command), 1)),
                        "kernel LNet or another daemon has the port");
    }
}

/* A socket with neither option is to root what the kernel's is to the service's user. */
Test(host, a_port_that_closed_connections_keep_is_awaited)
{
    const struct node node = in_the_kernels_place();
    int caller = leave_connection(listen_with(SO_KEEPALIVE, KERNEL_ADDRESS), true);
    struct daemon *a = node_start(node);

    ASSERT_CONTAINS(daemon_log(a), "has closed still hold it");
    cr_assert_null(node_interface(a, 0));
    close(caller);
    AWAIT(node_interface(a, 0));
    talk_to(a, node.space);
}
