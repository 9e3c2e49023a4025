/* `efalnetctl trace` on real daemons. */
#include "lib/harness.h"
#include "lnd/efa/frame.h"
#include "tshark.h"
#include "wire/bytes.h"
#include "wire/trace_record.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define PORTAL 40
#define LARGE 20000
#define NOBODY 65534

TestSuite(trace, .fini = daemons_stop);

static struct daemon *start_with_tcp(unsigned host)
{
    const char *address = loopback_address(host);

    return daemon_start((struct daemon_options){
        .host = host,
        .yaml = text_of("net:\n"
                        "  - {net type: tcp, local NI(s): [{interfaces: {0: %s}}]}\n"
                        "  - {net type: efa, local NI(s): [{interfaces: {0: 'soft:%s'}}]}\n"
                        "efalnetd: {workers: 2, accept_port: 9988}\n",
                        address, address)});
}

static struct daemon *start_quiet(void)
{
    return daemon_start((struct daemon_options){.more = "global: {discovery: 0}\n"});
}

static struct process *trace(const struct daemon *daemon, const char *const *words)
{
    return process_await(ctl_start(daemon, words), "tracing\n");
}

static json_t *records_of(struct process *tracer)
{
    char *rest = process_output(process_stop(tracer), NULL);
    json_t *records = json_parse("[]");

    for (char *line; (line = strsep(&rest, "\n")) && *line;)
        json_array_append_new(records, json_loads(line, 0, NULL));
    return records;
}

/* How many records have all the keys and values of `pattern`. */
static size_t count_like(json_t *records, const char *pattern)
{
    json_t *wanted = json_parse(pattern);
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(records); i++) {
        json_t *merged = json_copy(json_array_get(records, i));

        json_object_update(merged, wanted);
        count += json_equal(merged, json_array_get(records, i));
        json_decref(merged);
    }
    return count;
}

static void ping(const struct daemon *from, const struct daemon *to, const char *net)
{
    process_expect(ctl_run(from, WORDS("ping", "--timeout", "60", daemon_nid_text(to, net))), 0);
}

/* One of each transfer: a small and a large PUT, and a large GET that matches and one that does
 * not. */
static void transfer(const struct daemon *from, const struct daemon *to)
{
    struct efalnet *client = daemon_open(from);
    struct efalnet *server = daemon_open(to);
    const struct efalnet_nid target = daemon_nid(to, "efa");
    char *data = zeroed(LARGE);
    struct efalnet_inbox *inbox;
    struct efalnet_offer *offer;

    MUST(efalnet_inbox_open(server, PORTAL, 7, 0, &inbox));
    MUST(efalnet_offer_open(server, PORTAL, 8, data, LARGE, &offer));
    MUST(efalnet_put(client, &target, PORTAL, 7, "secret", 6));
    MUST(efalnet_put(client, &target, PORTAL, 7, data, LARGE));
    MUST(efalnet_get(client, &target, PORTAL, 8, 0, data, LARGE));
    cr_assert_eq(efalnet_get(client, &target, PORTAL, 9, 0, data, LARGE), -ENODATA);
}

Test(trace, shows_every_frame_as_text_as_json_and_to_tshark)
{
    static const char *const once[] = {
        "{\"direction\":\"out\",\"frame\":\"CONN_PROBE\",\"version\":\"0x82\"}",
        "{\"direction\":\"in\",\"frame\":\"CONN_PROBE_RESP\",\"highest_version\":\"0x82\"}",
        "{\"direction\":\"out\",\"frame\":\"CONN_REQ\",\"qp_count\":1}",
        "{\"direction\":\"in\",\"frame\":\"CONN_REQ_ACK\",\"status\":0}",
        "{\"frame\":\"IMMEDIATE\",\"message\":\"PUT\",\"length\":6,\"payload\":\"736563\"}",
        "{\"direction\":\"in\",\"message\":\"ACK\",\"match\":\"0x7\",\"length\":6}",
        "{\"frame\":\"PUTR_REQ\",\"message\":\"PUT\",\"portal\":40,\"length\":20000}",
        "{\"frame\":\"PUTR_DONE\",\"status\":0}",
        "{\"frame\":\"GETR_REQ\",\"message\":\"GET\",\"match\":\"0x8\",\"length\":20000}",
        "{\"frame\":\"GETR_ACK\",\"length\":20000}",
        "{\"frame\":\"GETR_DONE\",\"status\":0}",
        "{\"frame\":\"NACK\",\"status\":21,\"worker\":0}",
    };
    struct daemon *a = start_quiet();
    struct daemon *b = start_quiet();
    const char *path = scratch_path("trace.pcap");
    struct process *text = trace(a, WORDS("trace"));
    struct process *json = trace(a, WORDS("trace", "--json", "--snap", "3"));
    struct process *file = trace(a, WORDS("trace", "-w", path));
    struct process *pipe = trace(a, WORDS("trace", "-w", "-", "-s", "8743"));
    struct stat status;
    size_t size;

    transfer(a, b);
    /* Live: the line is there before the trace ends. */
    AWAIT(strstr(process_output(text, NULL), " NACK "));
    ASSERT_CONTAINS(process_output(process_stop(text), NULL),
                    text_of(" %s > %s IMMEDIATE PUT portal=40 offset=0 match=0x7 length=6 "
                            "header_data=0x0 handle=0x",
                            daemon_nid_text(a, "efa"), daemon_nid_text(b, "efa")));
    cr_assert_null(strstr(process_output(text, NULL), "payload"));

    json_t *records = records_of(json);
    for (size_t i = 0; i < sizeof once / sizeof *once; i++)
        cr_expect_geq(count_like(records, once[i]), 1, "%s", once[i]);
    cr_assert_eq(count_like(records, once[4]), 1);
    ASSERT_CONTAINS(process_errors(json),
                    text_of("%zu captured, 0 lost\n", json_array_size(records)));

    process_stop(file);
    const char *contents = file_read(path, &size);
    cr_assert_null(memmem(contents, size, "secret", 6));
    cr_assert(stat(path, &status) == 0 && (status.st_mode & 0077) == 0);
    cr_assert_str_eq(
        tshark_fields(path, "efalnet.portal == 40 || efalnd.status != 0 || _ws.expert",
                      WORDS("efatrace.direction", "efalnd.type", "efalnet.match", "frame.len")),
        "1|5|0x0000000000000007|219\n1|7|0x0000000000000007|237\n"
        "1|9|0x0000000000000008|221\n1|9|0x0000000000000009|221\n0|6||127\n");
    cr_assert_str_eq(tshark_fields(process_stop(pipe)->output_path,
                                   "efalnet.payload contains \"secret\"",
                                   WORDS("_ws.col.Source", "efatrace.peer")),
                     text_of("%s|%s\n", daemon_nid_text(a, "efa"), daemon_nid_text(b, "efa")));
}

Test(trace, keeps_to_one_peer_on_all_its_interfaces_in_time_order)
{
    struct daemon *a = start_with_tcp(1);
    struct daemon *b = start_with_tcp(2);
    struct daemon *c = start_with_tcp(3);
    const char *path = scratch_path("tcp.pcap");

    process_expect(ctl_run(a, WORDS("put", daemon_nid_text(b, "tcp"), "--portal", "40", "--match",
                                    "1", "/dev/null")),
                   0);
    struct process *one = trace(a, WORDS("trace", "--json", "--nid", daemon_nid_text(b, "tcp")));
    struct process *all = trace(a, WORDS("trace", "--json"));
    struct process *file = trace(a, WORDS("trace", "-w", path, "--nid", daemon_nid_text(c, "tcp")));

    ping(a, c, "tcp");
    ping(a, c, "efa");
    ping(a, b, "tcp");
    ping(a, b, "efa");
    json_t *records = records_of(one);
    size_t on_tcp = count_like(records, text_of("{\"peer\":\"%s\"}", daemon_nid_text(b, "tcp")));
    size_t on_efa = count_like(records, text_of("{\"peer\":\"%s\"}", daemon_nid_text(b, "efa")));
    cr_assert(on_tcp >= 2 && on_efa >= 2);
    cr_assert_eq(on_tcp + on_efa, json_array_size(records));

    records = records_of(all);
    cr_assert_gt(json_array_size(records), on_tcp + on_efa);
    for (size_t i = 1; i < json_array_size(records); i++)
        cr_assert_leq(strcmp(text_at(json_array_get(records, i - 1), "time"),
                             text_at(json_array_get(records, i), "time")),
                      0);
    process_stop(file);
    ASSERT_CONTAINS(tshark_fields(path, "efatrace.kind == 2", WORDS("efalnet.dst", "_ws.col.Info")),
                    text_of("%s|GET match=0x8000000000000000 portal=0 length=8228\n",
                            daemon_nid_text(c, "tcp")));
}

Test(trace, a_stopped_reader_loses_records_and_is_told_how_many)
{
    enum {
        GETS = 200,
        KEPT = 16 * 1024 / (sizeof(struct trace_record) + 157)
    };
    struct daemon *a = start_quiet();
    struct daemon *b = start_quiet();
    struct efalnet *net = daemon_open(a);
    const struct efalnet_nid target = daemon_nid(b, "efa");
    struct efalnet_offer *offer;
    char byte = 0;

    MUST(efalnet_offer_open(daemon_open(b), PORTAL, 1, &byte, 1, &offer));
    MUST(efalnet_get(net, &target, PORTAL, 1, 0, &byte, 1));
    struct process *tracer = trace(a, WORDS("trace", "--json", "--buffer", "16"));

    process_pause(tracer);
    for (int i = 0; i < GETS; i++)
        MUST(efalnet_get(net, &target, PORTAL, 1, 0, &byte, 1));
    process_resume(tracer);
    int64_t gets = GETS;
    AWAIT((gets++, MUST(efalnet_get(net, &target, PORTAL, 1, 0, &byte, 1)),
           strstr(process_output(tracer, NULL), "\"lost\":")));

    /* A read that was under way at the pause may have made room once. */
    json_t *records = records_of(tracer);
    int64_t count = (int64_t)json_array_size(records);
    int64_t gap = 0;
    for (int64_t i = 0; i < count; i++)
        gap += json_integer_value(json_object_get(json_array_get(records, i), "lost"));
    cr_assert(gap >= 2 * (GETS - KEPT) && gap <= 2 * gets - count);
    ASSERT_CONTAINS(process_errors(tracer),
                    text_of("%d captured, %d lost; ", (int)count, (int)(2 * gets - count)));
}

/* A SEND to the manager QP, in the software device's own framing. */
static int send_to_manager(const struct daemon *daemon, const char *text)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(9880)};
    uint8_t bytes[64] = "SRD1\1";
    struct nid nid;
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);

    cr_assert_null(nid_parse(daemon_nid_text(daemon, "efa"), &nid));
    store_le16(bytes + 10, efa_address_of_large_nid(&nid).manager.number);
    store_le32(bytes + 12, efa_address_of_large_nid(&nid).manager.qkey);
    store_le32(bytes + 16, (uint32_t)strlen(text));
    ssize_t size = stpcpy((char *)bytes + 32, text) - (char *)bytes;

    inet_pton(AF_INET, daemon->address, &address.sin_addr);
    cr_assert_eq(connect(descriptor, (struct sockaddr *)&address, sizeof address), 0);
    cr_assert_eq(write(descriptor, bytes, size), size);
    return descriptor;
}

Test(trace, marks_a_malformed_frame_and_ends_by_count_or_time)
{
    struct daemon *daemon = start_quiet();
    struct process *tracer = trace(daemon, WORDS("trace", "--count", "1"));
    int descriptor = send_to_manager(daemon, "no frame at all");

    ASSERT_CONTAINS(process_output(process_expect(tracer, 0), NULL),
                    " < <?> MALFORMED (a wrong magic number) length=15\n");
    close(descriptor);
    tracer = process_expect(ctl_run(daemon, WORDS("trace", "--seconds", "0.05")), 0);
    cr_assert_str_eq(process_errors(tracer), "tracing\n0 captured, 0 lost\n");
}

static struct efalnet *with_region(struct efalnet *net)
{
    struct efalnet_region *region;

    MUST(efalnet_region_create(net, TRACE_RECORD_MAX, EFALNET_REGION_SINK, &region));
    return net;
}

Test(trace, ends_with_its_client_and_with_the_daemon)
{
    struct daemon *daemon = start_quiet();
    struct efalnet *net = with_region(daemon_open(daemon));
    struct process *tracers[4];

    for (int i = 0; i < 4; i++)
        tracers[i] = trace(daemon, WORDS("trace"));
    ASSERT_CONTAINS(process_errors(process_expect(ctl_run(daemon, WORDS("trace")), 1)),
                    "4 traces are running");
    process_kill(tracers[1]);
    AWAIT(control_status(net, "trace start", ",\"region\":0") == 0);
    daemon_stop(daemon);
    process_expect(tracers[0], 1);
    process_expect(tracers[2], 1);
    process_expect(tracers[3], 1);
}

Test(trace, the_daemon_refuses_bad_requests)
{
    static const struct {
        const char *command;
        const char *more;
        int status;
    } cases[] = {
        {"trace read", "", -ENOENT},
        {"trace stop", "", -ENOENT},
        {"trace start", "", -EINVAL},
        {"trace start", ",\"region\":9", -EBADF},
        {"trace start", ",\"region\":1", -EINVAL},
        {"trace start", ",\"region\":0,\"snap\":-1", -EINVAL},
        {"trace start", ",\"region\":0,\"snap\":8744", -EINVAL},
        {"trace start", ",\"region\":0,\"buffer\":15", -EINVAL},
        {"trace start", ",\"region\":0,\"buffer\":65537", -EINVAL},
        {"trace start", ",\"region\":0,\"nid\":\"x@y\"", -EINVAL},
        {"trace start", ",\"region\":0,\"buffer\":17", 0},
        {"trace start", ",\"region\":0", -EALREADY},
        {"trace read", ",\"all\":1", -EINVAL},
        {"trace read", "", 0},
        {"trace stop", "", 0},
        {"trace read", "", -ENOENT},
    };
    struct efalnet *net = with_region(daemon_open(start_quiet()));
    struct efalnet_region *small;

    MUST(efalnet_region_create(net, TRACE_RECORD_MAX - 1, EFALNET_REGION_SINK, &small));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        cr_expect_eq(control_status(net, cases[i].command, cases[i].more), cases[i].status,
                     "case %zu: %s", i, efalnet_error());
    MUST(efalnet_region_destroy(small));
}

Test(trace, is_for_administrators)
{
    if (geteuid() != 0)
        cr_skip_test("only root can be another user");
    struct daemon *daemon = start_quiet();

    cr_assert(chmod(scratch_path(""), 0711) == 0 && chmod(daemon->socket_path, 0666) == 0);
    cr_assert_eq(seteuid(NOBODY), 0);
    struct efalnet *net = daemon_open(daemon);

    cr_assert_eq(seteuid(0), 0);
    cr_assert_eq(control_status(with_region(net), "trace start", ",\"region\":0"), -EPERM);
    cr_assert_eq(control_status(net, "process show", ""), 0);
}

Test(trace, says_what_is_wrong_with_its_arguments)
{
    const struct {
        const char *const *words;
        int status;
        const char *text;
    } cases[] = {
        {WORDS("trace", "--nid", "x@y"), 2, "x@y"},
        {WORDS("trace", "--snap", "8744"), 2, "from 0 to 8743"},
        {WORDS("trace", "--json", "-w", "-"), 2, "give one of them"},
        {WORDS("trace", "-w", scratch_path("no/such")), 1, "no/such: No such file"},
        {WORDS("trace", "-w", "/dev/full"), 1, "No space left"},
    };
    struct daemon *daemon = start_quiet();

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        ASSERT_CONTAINS(
            process_errors(process_expect(ctl_run(daemon, cases[i].words), cases[i].status)),
            cases[i].text);
}
