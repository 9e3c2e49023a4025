#include "support.h"

#include "base/netif.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <unistd.h>

#define ENDS_MAX 96
#define REGIONS_MAX 4

struct bench bench;

static struct end *ends[ENDS_MAX];
static size_t end_count;
static struct verbs_region regions[REGIONS_MAX];
static size_t region_count;

static void established(void *context, const struct rc_private_data *data)
{
    struct end *end = context;

    cr_assert(!end->is_established && !end->has_failed);
    end->is_established = true;
    end->data = *data;
}

static void received(void *context, const uint8_t *bytes, uint32_t length)
{
    struct end *end = context;
    struct frame *frame = &end->frames[end->frame_count++ % LOG_MAX];

    cr_assert(end->is_established && !end->has_failed);
    *frame = (struct frame){.bytes = bytes, .length = length};
    memcpy(frame->copy, bytes, length);
    if (!end->keeps_frames)
        rc_repost(end->connection, bytes);
}

static void completed(void *context, struct verbs_wr_context wr, bool ok)
{
    struct end *end = context;

    cr_assert(end->connection);
    end->completions[end->completion_count++ % LOG_MAX] = (struct completion){wr.tag, ok};
}

static void failed(void *context, const struct rc_failure *failure)
{
    struct end *end = context;

    cr_assert(!end->has_failed && *failure->cause.text);
    cr_assert(rc_send_room(end->connection) == 0 && rc_write_room(end->connection) == 0 &&
              rc_grant_room(end->connection) == 0);
    end->has_failed = true;
    end->failure = *failure;
    cr_log_info("a connection has failed: %s", failure->cause.text);
}

static void closed(void *context)
{
    struct end *end = context;

    cr_assert(end->connection);
    end->connection = NULL;
}

static void requested(void *context, struct rc_connection *connection,
                      const struct rc_request *request)
{
    cr_assert(context == &bench && !bench.requester && urcu_qsbr_read_ongoing());
    if (bench.take_request) {
        bench.take_request(connection, request);
        return;
    }
    bench.requester = connection;
    bench.request = request;
}

static void lost(void *context, const char *cause)
{
    cr_assert(context == &bench && *cause);
    bench.losses++;
}

static void ignore_change(void *context)
{
    (void)context;
}

/* Tests run side by side, so each process has its own software device, or its own port. */
static struct in_addr address_for(enum rc_device_kind kind)
{
    struct in_addr address = {htonl(0x7f400000 | (uint32_t)getpid())};
    struct netif_address found;
    struct netifs *host;
    struct error error;

    if (kind != RC_HARDWARE)
        return address;
    cr_assert(netifs_open(&bench.control, ignore_change, NULL, &host, &error) == 0 &&
                  netifs_resolve(host, getenv("RC_TEST_INTERFACE"), false, &found, &error) == 0,
              "%s", error.text);
    netifs_close(host);
    memcpy(&address, found.bytes, sizeof address);
    return address;
}

void bench_open(enum rc_device_kind kind)
{
    static const struct rc_handlers handlers = {established, received, completed, failed, closed};
    struct worker *workers[] = {&bench.control, &bench.registrar, &bench.worker};
    struct error error;

    if (kind == RC_HARDWARE && !getenv("RC_TEST_INTERFACE"))
        cr_skip_test("RC_TEST_INTERFACE is not set");
    rcu_thread_begin();
    resources_note();
    /* With no time to spin, a CQ that is not armed rightly stalls the test. */
    for (size_t i = 0; i < ARRAY_LENGTH(workers); i++)
        cr_assert_eq(worker_init(workers[i], monotonic_now(), 0, &error), 0);
    bench.options = (struct rc_device_options){.kind = kind,
                                               .address = address_for(kind),
                                               .port = (uint16_t)(10000 + getpid() % 20000),
                                               .trusts_windows = getenv("RC_TEST_WINDOWS") != NULL,
                                               .control = &bench.control,
                                               .registrar = &bench.registrar,
                                               .context = &bench,
                                               .requested = requested,
                                               .lost = lost};
    bench.defaults = (struct rc_options){.frame_size = FRAME_SIZE,
                                         .receives = 8,
                                         .sends = 8,
                                         .writes = 4,
                                         .grants = 2,
                                         .retry_count = 5,
                                         .rnr_retry_count = 1};
    cr_assert(rc_device_open(&bench.options, &bench.device, &error) == 0 &&
                  rc_cq_create(bench.device, &bench.worker, 0, &handlers, &bench.cq, &error) == 0,
              "%s", error.text);
    bench.is_iwarp = rc_device_info(bench.device)->is_iwarp;
    rc_device_start(bench.device);
}

void bench_close(void)
{
    rc_device_stop(bench.device);
    rc_cq_destroy(bench.cq);
    for (size_t i = 0; i < end_count; i++) {
        cr_assert_null(ends[i]->connection);
        free(ends[i]);
    }
    for (size_t i = 0; i < region_count; i++) {
        verbs_region_deregister(&regions[i]);
        free(regions[i].memory);
    }
    rc_device_close(bench.device);
    step();
    worker_destroy(&bench.worker);
    worker_destroy(&bench.registrar);
    worker_destroy(&bench.control);
    if (bench.options.kind != RC_HARDWARE) /* librdmacm keeps some descriptors */
        resources_check();
    rcu_thread_end();
}

void step(void)
{
    worker_step(&bench.worker, monotonic_now());
    worker_step(&bench.registrar, monotonic_now());
    if (!urcu_qsbr_read_ongoing())
        cr_assert_fail("the registrar has stayed offline for RCU");
    worker_step(&bench.control, monotonic_now());
}

struct rc_private_data text_data(const char *text)
{
    struct rc_private_data data = {.length = (uint8_t)strlen(text)};

    memcpy(data.bytes, text, data.length);
    return data;
}

static struct rc_options options_of_new_end(const char *text)
{
    struct rc_options options = bench.defaults;

    cr_assert_lt(end_count, ENDS_MAX);
    options.context = ends[end_count++] = calloc(1, sizeof(struct end));
    options.data = text_data(text);
    return options;
}

struct end *start_connect(struct in_addr peer, const char *text)
{
    struct rc_options options = options_of_new_end(text);
    struct end *end = options.context;

    end->connection = rc_connect(bench.cq, peer, &options);
    return end;
}

struct end *accept_next(const char *text)
{
    struct rc_options options = options_of_new_end(text);
    struct rc_private_data refusal = text_data("no resources");
    struct end *end = options.context;

    STEP_UNTIL(bench.requester);
    end->connection = bench.requester;
    bench.requester = NULL;
    rc_accept(end->connection, bench.cq, &options, &refusal);
    return end;
}

struct pair connect_pair(void)
{
    struct end *active = start_connect(bench.options.address, "request");
    struct end *passive = accept_next("answer");

    STEP_UNTIL(active->is_established || active->has_failed);
    cr_assert(!active->has_failed, "%s", active->failure.cause.text);
    send_text(active, "first", 0);
    STEP_UNTIL(passive->frame_count == 1 && active->completion_count == 1);
    passive->frame_count = active->completion_count = 0;
    return (struct pair){active, passive};
}

void send_text(struct end *end, const char *text, uint64_t tag)
{
    uint32_t length = (uint32_t)strlen(text) + 1;

    memcpy(rc_next_frame(end->connection), text, length);
    rc_send(end->connection, length, (struct verbs_wr_context){.tag = tag});
}

struct verbs_region *make_region(size_t size, unsigned seed)
{
    struct verbs_region *region = &regions[region_count++];
    struct error error;

    cr_assert_leq(region_count, REGIONS_MAX);
    *region = (struct verbs_region){.device = rc_device_verbs(bench.device),
                                    .registrar = &bench.registrar,
                                    .memory = calloc(1, size),
                                    .size = size};
    for (size_t i = 0; seed && i < size; i++)
        region->memory[i] = (uint8_t)(1 + (i + seed) % 251);
    cr_assert_eq(verbs_region_register(region, VERBS_LOCAL_WRITE, &error), 0, "%s", error.text);
    return region;
}

bool is_zero(const uint8_t *bytes, size_t length)
{
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0;
}

static void granted(struct rc_grant *base, int status)
{
    struct grant *grant = CONTAINER_OF(base, struct grant, grant);

    grant->is_granted = status == 0;
    grant->status = status;
}

static void revoked(struct rc_grant *base)
{
    cr_assert_null(base->window);
    CONTAINER_OF(base, struct grant, grant)->revocations++;
}

void start_grant(struct end *end, struct grant *grant, struct verbs_region *region, size_t offset,
                 uint32_t length)
{
    *grant = (struct grant){.grant = {.granted = granted, .revoked = revoked}};
    grant->is_granted =
        rc_grant(end->connection, &grant->grant, region, region->memory + offset, length);
}

/* A bind takes effect before the SEND that follows it, which would carry the rkey. */
void make_grant(struct end *end, struct grant *grant, struct verbs_region *region, size_t offset,
                uint32_t length)
{
    unsigned completions = end->completion_count;

    start_grant(end, grant, region, offset, length);
    STEP_UNTIL(grant->is_granted);
    send_text(end, "the rkey", 0);
    STEP_UNTIL(end->completion_count > completions);
}

void write_from(struct end *end, const struct verbs_region *source, struct verbs_address remote,
                uint32_t length)
{
    uint32_t room = rc_write_room(end->connection);
    struct verbs_address local;

    cr_assert(verbs_region_as_sink(source, source->memory, &local));
    rc_write(end->connection, local, remote, length, (struct verbs_wr_context){.tag = length});
    cr_assert_eq(rc_write_room(end->connection), room - 1);
}
