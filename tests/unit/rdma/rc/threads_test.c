/* The registrar and the worker on threads of their own, as in the daemon. */
#include "support.h"

#include <stdatomic.h>
#include <unistd.h>

#define CHAINS 4
#define ROUNDS 25
#define LENGTH 100000U

/*
 * Each round connects, asks for a grant, WRITEs, revokes and closes. The rounds of a chain follow
 * each other, and the chains run side by side.
 */
struct side {
    struct rc_connection *connection;
    struct rc_grant grant;
    struct task accept;
    bool is_active;
    uint8_t chain;
};

static struct rc_cq *cq;
static struct verbs_region *source, *sink;
static unsigned rounds[CHAINS];
static _Atomic unsigned transfers, open_sides;

static struct rc_options options_of(struct side *side)
{
    struct rc_options options = bench.defaults;

    options.context = side;
    options.data = (struct rc_private_data){1, {side->chain}};
    return options;
}

static void start_round(uint8_t chain)
{
    struct side *side = calloc(1, sizeof *side);

    open_sides++;
    *side = (struct side){.is_active = true, .chain = chain};
    const struct rc_options options = options_of(side);

    side->connection = rc_connect(cq, bench.options.address, &options);
}

static void send_bytes(struct side *side, const void *bytes, uint32_t length)
{
    memcpy(rc_next_frame(side->connection), bytes, length);
    rc_send(side->connection, length, (struct verbs_wr_context){0});
}

static void granted(struct rc_grant *grant, int status)
{
    cr_assert_eq(status, 0);
    send_bytes(CONTAINER_OF(grant, struct side, grant), &grant->remote, sizeof grant->remote);
}

static void revoked(struct rc_grant *grant)
{
    struct side *side = CONTAINER_OF(grant, struct side, grant);
    uint8_t *bytes = sink->memory + (size_t)side->chain * LENGTH;

    cr_assert_arr_eq(bytes, source->memory, LENGTH);
    memset(bytes, 0, LENGTH);
    rc_close(side->connection);
    transfers++;
}

static void established(void *context, const struct rc_private_data *data)
{
    (void)data;
    if (((struct side *)context)->is_active)
        send_bytes(context, "R", 1);
}

static void received(void *context, const uint8_t *frame, uint32_t length)
{
    struct side *side = context;
    struct verbs_address local, remote;

    if (side->is_active) {
        memcpy(&remote, frame, length);
        verbs_region_as_sink(source, source->memory, &local);
        rc_write(side->connection, local, remote, LENGTH, (struct verbs_wr_context){0});
        send_bytes(side, "D", 1);
    } else if (*frame == 'D') {
        rc_revoke(side->connection, &side->grant);
    } else if (rc_grant(side->connection, &side->grant, sink,
                        sink->memory + (size_t)side->chain * LENGTH, LENGTH)) {
        granted(&side->grant, 0);
    }
}

static void completed(void *context, struct verbs_wr_context wr, bool ok)
{
    (void)context, (void)wr, (void)ok;
}

static void failed(void *context, const struct rc_failure *failure)
{
    cr_assert(((struct side *)context)->is_active && failure->kind == RC_DISCONNECTED, "%s",
              failure->cause.text);
}

static void closed(void *context)
{
    struct side *side = context;

    if (side->is_active && ++rounds[side->chain] < ROUNDS)
        start_round(side->chain);
    free(side);
    open_sides--;
}

static void accept_request(struct task *task)
{
    struct side *side = CONTAINER_OF(task, struct side, accept);
    const struct rc_options options = options_of(side);

    rc_accept(side->connection, cq, &options, &options.data);
}

static void requested(struct rc_connection *connection, const struct rc_request *request)
{
    struct side *side = calloc(1, sizeof *side);

    open_sides++;
    *side =
        (struct side){connection, {granted, revoked, {0}, NULL}, .chain = request->data.bytes[0]};
    worker_post(&bench.worker, &side->accept, accept_request);
}

static void start_chains(void *unused)
{
    (void)unused;
    for (uint8_t chain = 0; chain < CHAINS; chain++)
        start_round(chain);
}

RC_TEST(connections_come_and_go_while_others_transfer)
{
    static const struct rc_handlers handlers = {established, received, completed, failed, closed};
    struct error error;

    source = make_region(LENGTH, 1);
    sink = make_region((size_t)CHAINS * LENGTH, 0);
    bench.take_request = requested;
    cr_assert(rc_cq_create(bench.device, &bench.worker, 0, &handlers, &cq, &error) == 0 &&
                  worker_start_thread(&bench.registrar, "registrar", -1, &error) == 0 &&
                  worker_start_thread(&bench.worker, "worker", -1, &error) == 0,
              "%s", error.text);
    worker_call(&bench.worker, start_chains, NULL);
    while (open_sides > 0)
        usleep(1000);
    cr_assert_eq(transfers, CHAINS * ROUNDS);
    rc_cq_destroy(cq);
    worker_join_thread(&bench.worker);
    worker_join_thread(&bench.registrar);
}
