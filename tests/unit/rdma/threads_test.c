/* Workers that sleep on their channels, while the control thread changes the device under them. */
#include "support.h"

#include "rdma/soft/internal.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define WORKERS 3
#define ROUNDS 600
#define BLOCK 200000

VERBS_SUITE(threads);

struct worker {
    pthread_t thread;
    struct verbs_qp *queue;
    struct verbs_ah *self;
    uint8_t *sink;
    const struct verbs_mr *sink_key;
    unsigned posted;
    unsigned completed;
    unsigned received;
    unsigned faults;
    unsigned last_error; /* of a fault; 0 for wrong bytes */
};

static const uint8_t *original;
static struct verbs_mr sources[ROUNDS];
static atomic_uint current_source;
static atomic_uint finished_workers;
static atomic_bool stopping;

/* Each round is a READ and then a SEND, to each QP in turn, so the connection keeps moving. */
static void post_next(struct worker *worker)
{
    unsigned step = worker->posted++;
    struct verbs_destination to = {worker->self, (uint16_t)(step / 2 % WORKERS), QKEY};
    const struct verbs_mr *source = &sources[atomic_load(&current_source)];
    struct verbs_read read = {worker->sink_key->base, source->base, worker->sink_key->key,
                              source->key, BLOCK};

    if (step % 2)
        verbs_qp_send(worker->queue, &to, 64, (struct verbs_wr_context){0});
    else
        verbs_qp_read(worker->queue, &to, &read, (struct verbs_wr_context){worker->sink, 0});
    verbs_qp_flush(worker->queue);
}

static void handle(struct worker *worker, const struct verbs_completion *completion)
{
    bool is_read = !completion->is_receive && completion->context.object;

    if (completion->result != VERBS_OK ? !is_read || completion->vendor_error != 7
                                       : is_read && memcmp(worker->sink, original, BLOCK) != 0) {
        worker->faults++;
        worker->last_error = completion->vendor_error;
    }
    if (completion->is_receive)
        worker->received++;
    else if (++worker->completed < 2 * ROUNDS)
        post_next(worker);
    else
        atomic_fetch_add(&finished_workers, 1);
}

static size_t poll_once(struct worker *worker)
{
    struct verbs_completion completions[2];
    size_t count = verbs_qp_poll(worker->queue, completions, ARRAY_LENGTH(completions));

    for (size_t i = 0; i < count; i++)
        handle(worker, &completions[i]);
    return count;
}

/* It polls only when the channel says so: a lost wake-up hangs the test. */
static void *work(void *argument)
{
    struct worker *worker = argument;

    post_next(worker);
    while (!atomic_load(&stopping)) {
        verbs_qp_arm(worker->queue);
        if (poll_once(worker) > 0)
            continue;
        while (!is_readable(verbs_qp_fd(worker->queue), 20) && !atomic_load(&stopping))
            continue;
        verbs_qp_acknowledge(worker->queue);
    }
    return NULL;
}

/* Moves the data to a new key, then spoils the old copy, which no READ may see. */
static void rotate(struct verbs_device *device, uint8_t *const copies[2], unsigned next)
{
    struct error error;

    memcpy(copies[next % 2], original, BLOCK);
    cr_assert_eq(verbs_mr_register(device, copies[next % 2], BLOCK, VERBS_REMOTE_READ,
                                   &sources[next], &error),
                 0);
    atomic_store(&current_source, next);
    if (next == 0)
        return;
    verbs_mr_deregister(device, &sources[next - 1]);
    memset(copies[(next - 1) % 2], 0, BLOCK);
}

static void churn(struct verbs_device *device)
{
    struct verbs_ah *address;
    struct verbs_qp *queue;
    struct error error;
    uint8_t gid[16];

    host_gid(3, gid);
    cr_assert_eq(verbs_ah_acquire(device, gid, &address, &error), 0);
    cr_assert_eq(verbs_qp_create(device, &default_options, &queue, &error), 0);
    verbs_qp_destroy(queue);
    verbs_ah_release(device, address);
}

static unsigned change;
static atomic_bool has_returned;

static void *change_device(void *model)
{
    static uint8_t byte;
    uint8_t gid[16];

    host_gid(2, gid);
    switch (change) {
    case 0:
        soft_key_create(model, &(struct soft_region){&byte, 1, 0, 0});
        break;
    case 1:
        soft_key_destroy(model, 1);
        break;
    case 2:
        soft_address_create(model, gid);
        break;
    default:
        soft_address_destroy(model, 0);
    }
    atomic_store(&has_returned, true);
    return NULL;
}

static void *drive_qp(void *qp)
{
    soft_qp_drive(qp, 0);
    atomic_store(&has_returned, true);
    return NULL;
}

/* A busy machine can only make this pass wrongly. */
static pthread_t start_blocked(void *(*run)(void *), void *argument)
{
    pthread_t thread;

    atomic_store(&has_returned, false);
    pthread_create(&thread, NULL, run, argument);
    is_readable(-1, 20);
    cr_expect_not(atomic_load(&has_returned));
    return thread;
}

Test(threads, a_change_of_the_device_and_the_work_of_a_qp_wait_for_each_other)
{
    struct soft_device *model;
    struct soft_qp *qp;
    struct error error;
    pthread_t thread;

    cr_assert_eq(soft_device_open(host_address(1), 1, &model, &error), 0);
    cr_assert_eq(soft_qp_create(model, &(struct soft_qp_options){1, 1, QKEY, 0}, &qp), 0);
    for (change = 0; change < 4; change++) {
        soft_qp_enter(qp);
        thread = start_blocked(change_device, model);
        soft_qp_leave(qp);
        pthread_join(thread, NULL);
    }
    soft_device_pause(model);
    thread = start_blocked(drive_qp, qp);
    soft_device_resume(model);
    pthread_join(thread, NULL);
    soft_qp_destroy(qp);
    soft_device_close(model);
}

Test(threads, transfers_go_on_while_keys_handles_and_qps_come_and_go)
{
    struct verbs_device *device = open_device(1);
    uint8_t *const copies[] = {pattern(BLOCK, 0), pattern(BLOCK, 0)};
    struct worker workers[WORKERS] = {0};

    original = pattern(BLOCK, 1);
    rotate(device, copies, 0);
    for (struct worker *worker = workers; worker < workers + WORKERS; worker++) {
        worker->queue = open_endpoint(device, &default_options)->queue;
        worker->self = address_of(device, 1);
        worker->sink = pattern(BLOCK, 2);
        worker->sink_key = register_memory(device, worker->sink, BLOCK, VERBS_LOCAL_WRITE);
    }
    for (int i = 0; i < WORKERS; i++)
        pthread_create(&workers[i].thread, NULL, work, &workers[i]);
    for (unsigned next = 1; next < ROUNDS; next++) {
        rotate(device, copies, next);
        churn(device);
    }
    while (atomic_load(&finished_workers) < WORKERS)
        is_readable(-1, 1);
    atomic_store(&stopping, true);
    for (int i = 0; i < WORKERS; i++)
        pthread_join(workers[i].thread, NULL);
    verbs_mr_deregister(device, &sources[ROUNDS - 1]);
    for (int i = 0; i < WORKERS; i++)
        cr_assert(workers[i].faults == 0 && workers[i].received == ROUNDS,
                  "%u faults, the last %u; %u received", workers[i].faults, workers[i].last_error,
                  workers[i].received);
}
