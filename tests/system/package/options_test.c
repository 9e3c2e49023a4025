/* A tool that was built without a part refuses it, even with no daemon, and does the rest. */
#include "lib/harness.h"

#include <unistd.h>

static const char bare_ctl[] = BARE_TOOLS "/efalnetctl", bare_fs[] = BARE_TOOLS "/efalnetfs";

#define START(...) process_start((struct command){.words = WORDS(__VA_ARGS__)})
#define WITHOUT_DAEMON(tool, ...) START(tool, "--socket", scratch_path("absent"), __VA_ARGS__)

TestSuite(options, .fini = daemons_stop);

Test(options, metrics_are_printed_but_not_served)
{
    assert_fails(WITHOUT_DAEMON(bare_ctl, "metrics", "--listen", "0"), 1, "needs libmicrohttpd");
    const struct daemon *node = daemon_start((struct daemon_options){0});
    struct process *metrics = START(bare_ctl, "--socket", node->socket_path, "metrics");

    ASSERT_CONTAINS(process_output(process_expect(metrics, 0), NULL), "\nefalnetd_up 1\n");
}

Test(options, a_trace_is_printed_but_not_captured)
{
    const char *earlier = scratch_write("earlier.pcap", "kept", 4);

    assert_fails(WITHOUT_DAEMON(bare_ctl, "trace", "-w", earlier), 1, "needs libpcap");
    cr_assert_str_eq(file_read(earlier, NULL), "kept");
    const struct daemon *node = daemon_start((struct daemon_options){0});
    struct process *trace = START(bare_ctl, "--socket", node->socket_path, "trace", "--count", "1");

    process_await(trace, "tracing");
    output_of(node, WORDS("ping", "0@lo"));
    ASSERT_CONTAINS(process_output(process_expect(trace, 0), NULL), " GET ");
}

Test(options, efalnetfs_refuses_only_to_mount)
{
    const char *source = text_of("%s:/fs", tcp_nid(1)), *helper = scratch_path("mount.efalnetfs");

    assert_fails(WITHOUT_DAEMON(bare_fs, "mount", source, scratch_path("")), 1, "needs libfuse");
    cr_assert_eq(symlink(bare_fs, helper), 0);
    assert_fails(START(helper, source, scratch_path("")), 1, "needs libfuse");
    assert_fails(WITHOUT_DAEMON(bare_fs, "ls", source), 1, scratch_path("absent"));
}
