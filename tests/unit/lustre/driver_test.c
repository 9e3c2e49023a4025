/* The driver on a real daemon. A thread with a connection of its own stands in for the OSTs. */
#include "lib/client.h"
#include "lib/verify.h"
#include "lustre/driver.h"

#include <stdatomic.h>
#include <unistd.h>

#define OSTS 9 /* with 8 reads each, they want more slots than the driver has */
#define READS 144
#define REPLY_SIZE 1024

static struct client *ost;
static pthread_t ost_thread;
static atomic_bool is_stopping;
static struct error error;

static void put(const struct efalnet_event *request, uint32_t portal, struct efalnet_transfer what)
{
    what.region = ost->region;
    what.target = request->initiator;
    what.portal = portal;
    what.match_bits = request->match_bits;
    REQUIRE(efalnet_queue_put(ost->net, &what) > 0);
}

/* A connect gets what it asks for. A read names an offset and a length in the OST's pattern. */
static void answer(const struct efalnet_event *event)
{
    static size_t replies;
    uint8_t *room = ost->sink + SINK_SIZE / 2 + replies++ * REPLY_SIZE;
    struct message request, reply;

    REQUIRE(message_parse(&request, (struct span){event->data, event->length}));
    const struct span data = request.buffers[4];

    message_create(&reply, (struct span){room, REPLY_SIZE},
                   (uint32_t[]){BODY_SIZE, (uint32_t)data.length}, 2);
    store_le64(reply.buffers[0].bytes + BODY_HANDLE, 1);
    store_le32(reply.buffers[0].bytes + BODY_TYPE, BODY_REPLY);
    if (data.length)
        memcpy(reply.buffers[1].bytes, data.bytes, data.length);
    if (event->portal == 6)
        put(event, 8,
            (struct efalnet_transfer){.offset = load_le32(request.buffers[1].bytes),
                                      .length = load_le32(request.buffers[1].bytes + 4)});
    put(event, 4,
        (struct efalnet_transfer){.offset = (uint64_t)(room - ost->source),
                                  .length = reply.length,
                                  .remote_offset = data.length ? 0 : 224});
}

static void *serve(void *unused)
{
    struct efalnet_event event;

    while (!is_stopping)
        if (efalnet_wait(ost->net, &event, 1, 20) == 1 && event.type == EFALNET_EVENT_PUT)
            answer(&event);
    return unused;
}

static void run_ost(void)
{
    is_stopping = false;
    cr_assert_eq(pthread_create(&ost_thread, NULL, serve, NULL), 0);
}

static void start_ost(struct daemon *daemon)
{
    ost = client_open(daemon);
    for (size_t i = 0; i < 2; i++)
        client_attach(ost, (struct efalnet_entry){.offset = SINK_OFFSET + i * EFALNET_MTU,
                                                  .length = EFALNET_MTU,
                                                  .portal = i ? 6 : 28,
                                                  .ignore_bits = UINT64_MAX,
                                                  .flags = EFALNET_ALLOW_PUT});
    run_ost();
}

static void stop_ost(void)
{
    is_stopping = true;
    pthread_join(ost_thread, NULL);
}

static void import_from(struct import *import, struct ptlrpc *ptlrpc, struct efalnet_nid nid)
{
    cr_assert_not_null(ptlrpc, "%s", error.text);
    import_init(import, ptlrpc, TARGET_OST, "ost", &(struct nid_list){{nid}, 1});
}

static int call(struct import *import, enum rpc_type type, nanos patience)
{
    struct rpc rpc;

    RPC_INIT(&rpc, import, type, BODY_SIZE);
    rpc.patience = patience;
    int status = rpc_call(&rpc, 0, &error);

    rpc_free(&rpc);
    return status;
}

TestSuite(driver, .fini = daemons_stop, .timeout = 120);

Test(driver, more_reads_than_slots_each_get_their_own_data)
{
    struct import *imports = zeroed(OSTS * sizeof *imports);
    struct rpc *reads = zeroed(READS * sizeof *reads);

    start_ost(daemon_start((struct daemon_options){0}));
    struct ptlrpc *ptlrpc = driver_open(ost->daemon->socket_path, 60 * SECOND, &error);

    for (size_t i = 0; i < OSTS; i++) {
        import_from(&imports[i], ptlrpc, ost->nid);
        cr_assert_eq(call(&imports[i], RPC_PING, 60 * SECOND), 0, "%s", error.text);
    }
    stop_ost();
    for (uint32_t i = 0; i < READS; i++) {
        uint32_t length = i ? 1000 + i : RPC_BULK_MAX;

        RPC_INIT(&reads[i], &imports[i % OSTS], RPC_READ, BODY_SIZE, 8);
        store_le32(rpc_buffer(&reads[i], 1), i);
        store_le32(rpc_buffer(&reads[i], 1) + 4, length);
        reads[i].bulk = (struct span){zeroed(length), length};
        rpc_start(&reads[i]);
    }
    run_ost();
    for (size_t i = 0; i < READS; i++) {
        cr_assert_eq(rpc_wait(&reads[i], 0, &error), 0, "%s", error.text);
        cr_assert(memcmp(reads[i].bulk.bytes, ost->source + i, reads[i].bulk.length) == 0);
        cr_assert_lt(reads[i].sent_at, reads[i].began + 30 * SECOND, "it has been repeated");
        rpc_free(&reads[i]);
    }
    for (size_t i = 0; i < OSTS; i++) {
        cr_assert_eq(call(&imports[i], RPC_DISCONNECT, 60 * SECOND), 0);
    }
    driver_close(ptlrpc);
    stop_ost();
}

static bool always(void)
{
    return true;
}

static void set_interrupts(struct ptlrpc *ptlrpc, bool (*is_interrupted)(void))
{
    pthread_mutex_lock(&ptlrpc->lock);
    ptlrpc->is_interrupted = is_interrupted;
    pthread_mutex_unlock(&ptlrpc->lock);
}

Test(driver, a_request_can_be_interrupted_while_the_daemon_is_away_and_works_once_it_is_back)
{
    struct daemon *daemon = daemon_start((struct daemon_options){0});
    struct ptlrpc *ptlrpc = driver_open(daemon->socket_path, 60 * SECOND, &error);
    struct efalnet_nid loopback;
    struct import import;

    MUST(efalnet_nid_parse("0@lo", &loopback));
    import_from(&import, ptlrpc, loopback);
    daemon_stop(daemon);
    set_interrupts(ptlrpc, always);
    cr_assert_eq(call(&import, RPC_PING, 1000 * SECOND), -EINTR);
    set_interrupts(ptlrpc, NULL);
    daemon_restart(daemon);
    start_ost(daemon);
    cr_assert_eq(call(&import, RPC_PING, 60 * SECOND), 0, "%s", error.text);
    cr_assert_eq(call(&import, RPC_DISCONNECT, 60 * SECOND), 0);
    driver_close(ptlrpc);
    stop_ost();
}

Test(driver, it_needs_a_daemon_and_leaves_no_descriptor)
{
    struct daemon *daemon = daemon_start((struct daemon_options){0});
    const struct daemon self = {.process = &(struct process){.pid = getpid()}};
    size_t before = open_descriptors(&self);

    cr_assert_null(driver_open(scratch_path("none"), SECOND, &error));
    ASSERT_CONTAINS(error.text, "none");
    driver_close(driver_open(daemon->socket_path, SECOND, &error));
    cr_assert_eq(open_descriptors(&self), before);
}
