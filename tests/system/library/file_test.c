/* Files of any size, by efalnetctl's serve and get, and the calls beneath them. */
#include "lib/client.h"
#include "system/library/scale.h"
#include "system/network/network.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define MIB ((uint64_t)EFALNET_MTU)
#define GIB (1024 * MIB)
#define ADDRESS "--portal", "40", "--match", "7"
#define GET(daemon, nid, ...) ctl_start(daemon, WORDS("get", nid, ADDRESS, __VA_ARGS__))

static struct daemon *a;
static struct daemon *b;

TestSuite(file, .fini = daemons_stop);

static const char *start(const char *(*interface)(unsigned host))
{
    a = node_start((struct node){.interfaces = WORDS(interface(1))});
    b = node_start((struct node){.interfaces = WORDS(interface(2))});
    return node_nid(b, 0);
}

static struct process *serve(const char *path)
{
    return process_await(ctl_start(b, WORDS("serve", ADDRESS, path)), "serving");
}

/* A sparse file. From `first` on, each MiB begins with its position. */
static const char *stamped_file(uint64_t first, uint64_t size)
{
    const char *path = scratch_write("served", "", 0);
    int fd = open(path, O_WRONLY | O_CLOEXEC);

    for (uint64_t position = first; position < size; position += MIB)
        cr_assert_eq(pwrite(fd, &position, 8, (off_t)position), 8);
    cr_assert(ftruncate(fd, (off_t)size) == 0 && close(fd) == 0);
    return path;
}

static void read_stamps(FILE *stream, uint64_t first, uint64_t end)
{
    static uint64_t piece[MIB / 8];
    static const uint8_t zeros[MIB - 8];

    for (uint64_t position = first; position < end; position += MIB) {
        size_t length = MIN(end - position, MIB);

        cr_assert_eq(fread(piece, 1, length, stream), length);
        cr_assert(piece[0] == position && memcmp(piece + 1, zeros, length - 8) == 0);
    }
}

static void read_to_end(FILE *stream, uint64_t first, uint64_t end)
{
    read_stamps(stream, first, end);
    cr_assert(fgetc(stream) == EOF && fclose(stream) == 0);
}

/* `get` goes no faster than the test reads this. */
static const char *make_pipe(void)
{
    const char *path = scratch_path("pipe");

    cr_assert_eq(mkfifo(path, 0600), 0);
    return path;
}

static size_t files_named(const char *pattern)
{
    glob_t found = {0};

    glob(scratch_path(pattern), 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void get_across_segments(struct daemon *from, const char *nid)
{
    const uint64_t first = 6 * GIB - 20 * MIB;
    const uint64_t size = 6 * GIB + 2 * MIB + 100;
    const char *copy = scratch_write("copy", "old", 3);
    const uid_t owner = chown(copy, 1, 1) == 0 ? 1 : geteuid();
    struct process *server = serve(stamped_file(first, size));
    struct stat status;

    process_expect(GET(from, nid, "--offset", "6124M", "--output", copy), 0);
    read_to_end(fopen(copy, "re"), first, size);
    cr_assert(stat(copy, &status) == 0 && status.st_uid == owner);
    struct process *part = process_expect(GET(from, nid, "--offset", "6G", "--length", "1025K"), 0);
    read_to_end(fopen(part->output_path, "re"), 6 * GIB, 6 * GIB + MIB + 1024);
    assert_fails(GET(from, nid, "--offset", "6147M", "--timeout", "0.1"), 1, "matches");
    cr_assert_eq(files_named("copy*"), 1);
    process_stop(server);
}

Test(file, beyond_4_gib_over_efa)
{
    const char *nid = start(efa_at);
    get_across_segments(a, nid);
}

Test(file, beyond_4_gib_over_tcp)
{
    const char *nid = start(tcp_at);
    get_across_segments(a, nid);
}

Test(file, beyond_4_gib_on_one_node)
{
    b = node_start((struct node){.interfaces = WORDS(tcp_at(1))});
    get_across_segments(b, "0@lo");
}

Test(file, a_small_one_is_served_as_it_was_and_a_plain_offer_needs_no_length)
{
    static const size_t sizes[] = {0, 2 * MIB, 3 * MIB + 1};
    const char *nid = start(tcp_at);
    struct efalnet *net = daemon_open(b);

    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        const char *original = pattern_file("original", sizes[i]);
        struct process *server = serve(pattern_file("served", sizes[i]));
        struct efalnet_offer *offer;

        scratch_write("served", "changed", 7);
        assert_same_files(process_expect(GET(a, nid, "--output", "-"), 0)->output_path, original);
        process_stop(server);
        MUST(efalnet_offer_open(net, 40, 7, file_read(original, NULL), sizes[i], &offer));
        assert_same_files(process_expect(GET(a, nid, "--length", "1G"), 0)->output_path, original);
        efalnet_offer_close(offer);
    }
}

Test(file, an_entry_that_ignores_bits_is_not_taken_for_a_record)
{
    const char *nid = start(efa_at);
    struct client *client = client_open(b);
    size_t length;

    client_attach(client, (struct efalnet_entry){
                              .offset = SINK_OFFSET,
                              .length = SINK_SIZE,
                              .ignore_bits = UINT64_MAX,
                              .flags = EFALNET_ALLOW_GET | EFALNET_MANAGE_REMOTE | EFALNET_TRUNCATE,
                          });
    process_output(process_expect(GET(a, nid, "--output", "-"), 0), &length);
    cr_assert_eq(length, SINK_SIZE);
}

Test(file, one_that_is_truncated_fails_both_ends_and_leaves_no_copy)
{
    const char *nid = start(efa_at);
    const char *served = stamped_file(64 * GIB, 64 * GIB);
    const char *copy = scratch_write("copy", "old", 3);
    struct process *server = serve(served);
    struct process *get = GET(a, nid, "--output", copy);

    AWAIT(statistic(a, "recv_length") > (int64_t)(2 * MIB));
    cr_assert_eq(truncate(served, 5), 0);
    assert_fails(get, 1, "it has stopped, or its file has changed");
    ASSERT_CONTAINS(process_errors(process_expect(server, 1)), "changed or truncated");
    cr_assert(files_named("copy*") == 1 && strcmp(file_read(copy, NULL), "old") == 0);
    assert_healthy(client_open(a), client_open(b));
}

Test(file, one_that_is_replaced_in_the_middle_is_noticed)
{
    const char *nid = start(efa_at);
    const char *served = stamped_file(0, 40 * MIB);
    const char *pipe = make_pipe();
    struct process *server = serve(served);
    struct process *get = GET(a, nid, "--output", pipe);
    FILE *stream = fopen(pipe, "re");

    read_stamps(stream, 0, 8 * MIB);
    process_pause(get);
    await_drained(a);
    process_stop(server);
    serve(served);
    process_resume(get);
    read_to_end(stream, 8 * MIB, 40 * MIB);
    assert_fails(get, 1, "changed or replaced");
}

Test(file, data_without_a_record_is_never_resumed_from_another_offer)
{
    const char *nid = start(tcp_at);
    const char *data = file_read(stamped_file(0, 40 * MIB), NULL);
    const char *pipe = make_pipe();
    struct efalnet *net = daemon_open(b);
    struct efalnet_offer *offer;

    MUST(efalnet_offer_open(net, 40, 7, data, 40 * MIB, &offer));
    struct process *get = GET(a, nid, "--timeout", "3", "--output", pipe);
    FILE *stream = fopen(pipe, "re");

    read_stamps(stream, 0, MIB);
    AWAIT(statistic(b, "drop_count") == 1); /* the GET of the record */
    efalnet_offer_close(offer);
    process_start((struct command){.words = WORDS("cksum", pipe)});
    AWAIT(statistic(b, "drop_count") > 1);
    MUST(efalnet_offer_open(net, 40, 7, data, 40 * MIB, &offer));
    assert_fails(get, 1, "the server no longer answers");
    efalnet_offer_close(offer);
    fclose(stream);
}

Test(file, a_stalled_server_holds_up_nobody_and_a_signal_removes_the_partial_copy)
{
    const char *nid = start(efa_at);
    struct process *server = serve(stamped_file(GIB, GIB));

    process_pause(server);
    struct process *get = GET(a, nid, "--output", scratch_path("copy"));
    AWAIT(files_named("copy.partial-*") == 1);
    assert_healthy(client_open(a), client_open(b));
    kill(get->pid, SIGINT);
    assert_fails(get, 1, "stopped by a signal");
    cr_assert_eq(files_named("copy*"), 0);
    process_kill(server);
    await_drained(b);
}

Test(file, a_stalled_reader_holds_up_no_other)
{
    const char *nid = start(tcp_at);
    struct process *server = serve(stamped_file(GIB, GIB));
    struct efalnet *net = daemon_open(a);
    struct efalnet_transfer get = {
        .length = MIB, .target = daemon_nid(b, "tcp"), .portal = 40, .match_bits = 7};

    process_expect(GET(a, nid, "--length", "1"), 0);
    process_pause(server);
    MUST(efalnet_region_create(net, MIB, EFALNET_REGION_SINK, &get.region));
    for (int i = 0; i < 200; i++)
        MUST(efalnet_queue_get(net, &get));
    MUST(efalnet_sync(net));
    AWAIT(statistic(b, "msgs_alloc") >= 200);
    daemon_pause(a);
    process_resume(server);
    process_expect(GET(b, "0@lo", "--length", "4M", "--timeout", "5"), 0);
    daemon_kill(a);
}

Test(file, a_pipe_without_a_reader_raises_no_signal)
{
    struct efalnet_transfer get = {.length = EFALNET_WHOLE, .portal = 40, .match_bits = 7};
    struct efalnet_offer *offer;
    sigset_t blocked;
    int ends[2];

    b = node_start((struct node){.interfaces = WORDS(tcp_at(1))});
    struct efalnet *net = daemon_open(b);

    get.target = daemon_nid(b, "lo");
    MUST(efalnet_offer_open(net, 40, 7, "data", 4, &offer));
    cr_assert(signal(SIGPIPE, SIG_DFL) != SIG_ERR && pipe(ends) == 0 && close(ends[0]) == 0);
    cr_assert_eq(efalnet_get_file(net, &get, ends[1], NULL, NULL), -EPIPE);
    cr_assert(sigprocmask(SIG_BLOCK, NULL, &blocked) == 0 && !sigismember(&blocked, SIGPIPE));
}

Test(file, failures_name_their_cause)
{
    const char *nid = start(tcp_at);
    struct efalnet *net = daemon_open(b);
    struct efalnet_offer *offer;
    const char *served = stamped_file(0, 20 * MIB);

    cr_assert_eq(efalnet_offer_file(net, 40, 7, open(make_pipe(), O_RDWR), &offer), -EINVAL);
    ASSERT_CONTAINS(efalnet_error(), "only a regular file");
    cr_assert_eq(efalnet_offer_file(net, 40, 7, open(served, O_WRONLY), &offer), -EBADF);
    serve(served);
    assert_fails(GET(a, nid, "--output", "/dev/full"), 1, "No space left");
    assert_fails(GET(a, nid, "--output", scratch_path("absent/copy")), 1, "absent/copy");
}

Test(file, a_terminal_shows_a_bar)
{
    const char *nid = start(tcp_at);
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    const char *pipe = make_pipe();
    char shown[4096] = "";

    cr_assert(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    struct process *server = serve(stamped_file(0, 20 * MIB));
    process_pause(server);
    struct process *get = process_start(
        (struct command){.prefix = WORDS("sh", "-c", "exec \"$@\" 2>\"$0\"", ptsname(terminal)),
                         .words = WORDS(efalnetctl_path, "--socket", a->socket_path, "get", nid,
                                        ADDRESS, "--output", pipe)});
    FILE *stream = fopen(pipe, "re");

    while (!strstr(shown, " ]   0% of 20 MiB"))
        cr_assert_gt(read(terminal, shown, sizeof shown - 1), 0);
    process_resume(server);
    read_to_end(stream, 0, 20 * MIB);
    process_expect(get, 0);
    while (!strstr(shown, "#] 100% of 20 MiB"))
        cr_assert_gt(read(terminal, shown, sizeof shown - 1), 0);
}

static void assert_stays_small(const struct process *process)
{
    const char *peak = strstr(file_read(text_of("/proc/%d/status", process->pid), NULL), "VmHWM:");
    long mib = strtol(peak + strlen("VmHWM:"), NULL, 10) / 1024;

    cr_log_info("%s: at most %ld MiB", process->name, mib);
    cr_assert(SANITIZED || mib < 128);
}

static int64_t received_on(size_t rail)
{
    return number_at(node_interface(a, rail), "statistics/recv_count");
}

static void lose_a_rail(const char *const *near_rails, const char *const *far_rails)
{
    const uint64_t size = scaled(48, 3072) * 2 * MIB;
    const struct space *spaces[] = {space_create(), space_create()};

    for (unsigned i = 0; i < 4; i++)
        space_plug(spaces[i / 2], i % 2);
    a = node_start((struct node){.interfaces = near_rails, .space = spaces[0]});
    b = node_start((struct node){.interfaces = far_rails, .space = spaces[1]});
    const char *pipe = make_pipe();
    struct process *server = serve(stamped_file(0, size));
    struct process *get = GET(a, node_nid(b, 0), "--output", pipe, "--timeout", "2");
    FILE *stream = fopen(pipe, "re");

    read_stamps(stream, 0, size / 2);
    cr_assert_geq(MIN(received_on(0), received_on(1)), (int64_t)(size / MIB / 16));
    space_run(spaces[1], "ip link set rail0 down");
    read_stamps(stream, size / 2, size - MIB);
    assert_stays_small(get);
    assert_stays_small(server);
    assert_stays_small(a->process);
    assert_stays_small(b->process);
    read_to_end(stream, size - MIB, size);
    process_expect(get, 0);
}

Test(file, at_scale_two_efa_rails_carry_it_and_one_is_lost)
{
    lose_a_rail(WORDS("efa soft:10.0.0.1", "efa soft:10.0.1.1"),
                WORDS("efa soft:10.0.0.2", "efa soft:10.0.1.2"));
}

Test(file, at_scale_two_tcp_rails_carry_it_and_one_is_lost)
{
    lose_a_rail(WORDS("tcp rail0", "tcp rail1"), WORDS("tcp rail0", "tcp rail1"));
}
