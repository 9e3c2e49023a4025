/* `check` on scripted nodes with four TCP rails each. The suite `full` has 1,000 of them. */
#include "base/common.h"
#include "cluster.h"
#include "lib/socklnd_peer.h"
#include "selftest/wire.h"

#include <sys/resource.h>

#define RAILS 4U
#define FILES_OF_A_NODE (RAILS * 4) /* a listener and three connections for each rail */

static void put_to_caller(struct wire wire, const struct lnet_header *request, uint64_t id,
                          const void *data, uint32_t length)
{
    const struct lnet_header header = {
        .destination = request->source,
        .source = request->destination,
        .destination_pid = LNET_PID,
        .source_pid = LNET_PID,
        .type = LNET_PUT,
        .payload_length = length,
        .handle = LNET_NO_HANDLE,
        .match_bits = id,
        .put.portal = SELFTEST_REPLY_PORTAL,
    };

    peer_write_head(wire, &header, 0);
    peer_write(wire, data, length);
}

/* Grants every request. */
static void answer_selftest(struct wire wire, const struct frame *put)
{
    static uint8_t bulk[SELFTEST_LENGTH_MAX];
    uint8_t bytes[SELFTEST_MESSAGE_SIZE];
    struct selftest_message message;

    cr_assert(selftest_decode(put->payload, put->header.payload_length, &message));
    if (message.service == SELFTEST_BRW)
        put_to_caller(wire, &put->header, message.bulk_id, bulk, message.bulk.length);
    message.is_reply = true;
    selftest_encode(&message, bytes);
    put_to_caller(wire, &put->header, message.reply_id, bytes, sizeof bytes);
}

static const char *nid_of(unsigned node, unsigned rail)
{
    return text_of("127.%u.%u.%u@tcp", 10 + rail, 1 + node / 250, 1 + node % 250);
}

static void allow_files(rlim_t count)
{
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    if (files.rlim_max < count)
        cr_skip_test("it needs %lu open files", (unsigned long)count);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

static json_t *check(const char *range, const char *option)
{
    struct process *process = ctl_start(nodes[1], WORDS("check", "--json", PATIENT, range, option));

    while (!process_has_ended(process))
        scripted_peers_wait(10);
    json_t *report = report_of(process);

    cr_log_info("check %s %s: %.1f s", range, option, json_real_value(json_at(report, "seconds")));
    return report;
}

Test(scale, every_rail_is_measured_and_the_few_faults_are_found, .init = enter_cluster,
     .fini = daemons_stop)
{
    const unsigned count = FULL_RUN ? 1000 : 25;
    const char *range = FULL_RUN ? "127.10.[1-4].[1-250]@tcp" : "127.10.1.[1-25]@tcp";
    struct scripted_peer *peers[SCRIPTED_PEERS_MAX];
    unsigned measured = 0;
    json_t *path;
    size_t index;

    allow_files(count * FILES_OF_A_NODE + 100);
    nodes[1] = start_with(text_of(NET("tcp", "127.10.0.1") NET("tcp", "127.11.0.1")
                                      NET("tcp", "127.12.0.1")
                                          NET("tcp", "127.13.0.1") "efalnetd: {accept_port: %d}",
                                  SCRIPTED_PEER_PORT));
    for (unsigned i = 0; i < count; i++) {
        peers[i] = scripted_peer_start(
            PING_MULTI_RAIL, WORDS(nid_of(i, 0), nid_of(i, 1), nid_of(i, 2), nid_of(i, 3)));
        peers[i]->take_put = answer_selftest;
    }
    scripted_peer_stop(peers[4]);
    shell("ip rule add pref 1 to 127.12.1.10 unreachable");
    cr_assert_null(nid_parse(nid_of(0, 3), &peers[19]->ping.interfaces[3].nid));

    json_t *report = check(range, FULL_RUN ? "--seconds=2" : "--seconds=0.01");

    cr_expect_eq(number_at(report, "nodes"), count);
    cr_expect_str_eq(outliers_of(report, "failed"),
                     "not-listening 127.10.1.5@tcp 127.10.0.1@tcp 127.10.1.5@tcp; "
                     "dead-rail 127.10.1.10@tcp 127.12.0.1@tcp 127.12.1.10@tcp; "
                     "other-node 127.10.1.20@tcp 127.13.0.1@tcp 127.13.1.1@tcp");
    json_array_foreach(json_at(report, "path"), index, path)
        measured +=
            json_object_get(path, "round_trip_us") && json_object_get(path, "mib_per_second");
    cr_expect_eq(measured, (count - 1) * RAILS - 2);
    cr_expect(scripted_peer_knows(peers[count - 1], "127.13.0.1@tcp"));
}
