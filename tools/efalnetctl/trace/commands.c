/* trace: asks the daemon for its records, over and over, and passes them to a sink. */
#include "base/clock.h"
#include "efalnetctl/command.h"
#include "efalnetctl/trace/trace.h"

#include <endian.h>
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

#define IDLE_PAUSE_MS 20
#define REGION_SIZE (256U * 1024)
#define FIRST_REGION 0 /* the number that the daemon knows it by */

enum {
    OPTION_WRITE = OPTION_OWN,
    OPTION_SNAP,
    OPTION_BUFFER,
};

struct tracer {
    struct session *session;
    struct efalnet_region *region;
    struct sink sink;
    uint64_t wanted;
    uint64_t count;
    json_int_t lost;
    struct record record;
};

static int fail_to_understand(void)
{
    return FAILURE("efalnetd's records make no sense; use the efalnetctl of its release");
}

/* Returns the record's size, or 0 if the bytes are no record. */
static size_t read_record(const uint8_t *bytes, size_t size, struct record *record)
{
    struct trace_record head;

    if (size < sizeof head)
        return 0;
    memcpy(&head, bytes, sizeof head);
    uint32_t captured = le32toh(head.captured);

    if (head.pseudo.length != sizeof head.pseudo || captured > TRACE_CAPTURE_MAX ||
        captured > size - sizeof head)
        return 0;
    if (captured < record->captured)
        memset(record->packet.bytes + captured, 0, record->captured - captured);
    memcpy(record->packet.bytes, bytes + sizeof head, captured);
    record->packet.pseudo = head.pseudo;
    record->time = le64toh(head.time);
    record->captured = captured;
    record->length = le32toh(head.length);
    return sizeof head + captured;
}

static int pass_on(struct tracer *tracer, size_t size)
{
    const uint8_t *bytes = efalnet_region_data(tracer->region);
    int status = EXIT_SUCCESS;

    for (size_t at = 0; !status && at < size && tracer->count < tracer->wanted; tracer->count++) {
        size_t used = read_record(bytes + at, size - at, &tracer->record);

        status = used ? sink_write(&tracer->sink, &tracer->record) : fail_to_understand();
        at += used;
    }
    return status;
}

static int read_batch(struct tracer *tracer, int *more)
{
    json_t *batch;
    json_int_t size = -1;
    int status = session_ask(tracer->session, "trace read", &batch);

    if (status)
        return status;
    json_unpack(batch, "{s:b, s:I, s:I}", "more", more, "lost", &tracer->lost, "size", &size);
    json_decref(batch);
    return size < 0 || size > REGION_SIZE ? fail_to_understand() : pass_on(tracer, (size_t)size);
}

/* Takes all that has been recorded up to now, and pauses if that was little. */
static int catch_up(struct tracer *tracer, bool may_pause)
{
    int status = EXIT_SUCCESS;
    unsigned batches = 0;

    for (int more = true; more && !status && tracer->count < tracer->wanted; batches++)
        status = read_batch(tracer, &more);
    if (!status)
        status = sink_flush(&tracer->sink);
    if (may_pause && batches == 1)
        poll(NULL, 0, IDLE_PAUSE_MS);
    return status;
}

static int follow(struct tracer *tracer)
{
    uint64_t duration = tracer->session->arguments.number[OPTION_SECONDS];
    nanos end = duration ? monotonic_now() + duration * MILLISECOND : NEVER;
    int status = EXIT_SUCCESS;

    catch_stop_and_say("tracing");
    for (bool last = false; !last && !status && tracer->count < tracer->wanted;) {
        last = stop_requested() || monotonic_now() >= end;
        status = catch_up(tracer, !last);
    }
    fprintf(stderr, "%" PRIu64 " captured, %" JSON_INTEGER_FORMAT " lost%s\n", tracer->count,
            tracer->lost, tracer->lost ? "; narrow the trace with --nid, or raise --buffer" : "");
    return status;
}

static int check_options(const struct arguments *arguments)
{
    const char *path = arguments->text[OPTION_WRITE];
    const char *nid = arguments->text[OPTION_NID];

    if (path && !capture_open)
        return FAILURE("--write needs libpcap, and this efalnetctl was built without it "
                       "(Meson option 'capture'); without --write, trace prints lines");
    if (path && arguments->given & WITH(JSON))
        return MISUSE("--write makes a pcap, and --json prints lines; give one of them");
    if (path && strcmp(path, "-") == 0 && isatty(STDOUT_FILENO))
        return MISUSE("a pcap is not for a terminal; name a file, or pipe it into tshark -r -");
    return nid ? parse_nid(nid, &(struct efalnet_nid){0}) : EXIT_SUCCESS;
}

static int start(struct tracer *tracer)
{
    struct session *session = tracer->session;
    const struct arguments *arguments = &session->arguments;
    uint64_t buffer = arguments_number(arguments, (int)OPTION_BUFFER, TRACE_BUFFER_KIB_DEFAULT);
    int status = session_connect(session);

    if (!status)
        status = checked(
            efalnet_region_create(session->net, REGION_SIZE, EFALNET_REGION_SINK, &tracer->region));
    if (status)
        return status;
    return session_control(session,
                           json_pack("{s:s, s:i, s:s*, s:i, s:i}", "command", "trace start",
                                     "region", FIRST_REGION, "nid", arguments->text[OPTION_NID],
                                     "snap", (int)arguments->number[OPTION_SNAP], "buffer",
                                     (int)buffer),
                           NULL);
}

static int command_trace(struct session *session)
{
    const struct arguments *arguments = &session->arguments;
    struct tracer tracer = {
        .session = session,
        .sink.as_json = arguments->given & WITH(JSON),
        .wanted = arguments_number(arguments, OPTION_COUNT, UINT64_MAX),
    };
    int status = check_options(arguments);

    /* The daemon first, so that a refusal leaves an earlier capture in its file. */
    if (!status)
        status = start(&tracer);
    if (!status && arguments->text[OPTION_WRITE])
        status = capture_open(&tracer.sink, arguments->text[OPTION_WRITE]);
    if (!status)
        status = follow(&tracer);
    sink_close(&tracer.sink);
    return status;
}

static const struct option_spec options[OPTION_LIMIT] = {
    [OPTION_NID] = {"nid", "NID", "only the peer with this NID, on all its interfaces",
                    .kind = VALUE_TEXT},
    [OPTION_SECONDS] = {"seconds", "S", "end after S seconds", .kind = VALUE_SECONDS},
    [OPTION_WRITE] = {"write", "FILE", "write a pcap; - is standard output", .kind = VALUE_PATH,
                      .letter = 'w'},
    [OPTION_SNAP] = {"snap", "BYTES", "keep this much of each IMMEDIATE's payload (default 0)",
                     VALUE_NUMBER, 0, TRACE_SNAP_MAX, 's'},
    [OPTION_BUFFER] = {"buffer", "KIB", "of each worker in the daemon (default 4096)", VALUE_NUMBER,
                       .least = TRACE_BUFFER_KIB_MIN, .most = TRACE_BUFFER_KIB_MAX},
};

static const struct command commands[] = {
    {"trace", "[--nid NID] [-w FILE] [--snap BYTES] [--count N] [--seconds S] [--buffer KIB]",
     "Print messages as they pass, or write them to a pcap", "trace --nid 10.0.0.2@tcp -w efa.pcap",
     command_trace,
     .optional = WITH(NID) | WITH(WRITE) | WITH(SNAP) | WITH(COUNT) | WITH(SECONDS) | WITH(BUFFER)},
};

const struct command_group trace_commands = {"Find a fault", options, commands,
                                             ARRAY_LENGTH(commands)};
