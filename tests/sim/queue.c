/* verbs/queue.h on the fabric. */
#include "core.h"
#include "fabric.h"
#include "plumbing.h"
#include "rdma/status.h"
#include "rules.h"

#include <errno.h>
#include <stdlib.h>

/* Work that holds its send slot for this long may have kept an answer from being posted. */
#define SLOW_WORK (50 * MILLISECOND)

/* The product's own. Its header, verbs/provider.h, has another struct verbs_device. */
enum verbs_result verbs_result_of(uint32_t vendor_error);

static const char *name_of(const struct verbs_qp *queue)
{
    return queue->device->adapter->name;
}

static struct work *list_work(struct cds_list_head *node)
{
    return CONTAINER_OF(node, struct work, node);
}

static struct completion *list_completion(struct cds_list_head *node)
{
    return CONTAINER_OF(node, struct completion, node);
}

int verbs_qp_create(struct verbs_device *device, const struct verbs_qp_options *options,
                    struct verbs_qp **queue, struct error *error)
{
    const struct weather *weather = &fabric.weather;
    unsigned index = 0;

    while (index < weather->queue_limit && device->queues[index])
        index++;
    if (index == weather->queue_limit)
        return FAIL(error, -ENOMEM, "%s is out of queue pairs", device->adapter->name);
    struct verbs_qp *created = malloc(sizeof *created);

    CHECK(created, "out of memory");
    *created = (struct verbs_qp){
        .device = device,
        .options = *options,
        .number = (uint16_t)(device->adapter->first_qp_number + index),
        .descriptor = descriptor_open(),
        .room = MIN(options->send_depth, weather->send_depth),
        .receives = MIN(options->receive_depth, weather->receive_depth),
    };
    CDS_INIT_LIST_HEAD(&created->batch);
    CDS_INIT_LIST_HEAD(&created->posted);
    CDS_INIT_LIST_HEAD(&created->completions);
    CDS_INIT_LIST_HEAD(&created->lent);
    *queue = device->queues[index] = created;
    return 0;
}

static void repost_receives(struct verbs_qp *queue)
{
    struct cds_list_head *node;

    while ((node = list_pop(&queue->lent))) {
        work_release(list_completion(node)->work);
        queue->receives++;
    }
}

static void free_slot(struct verbs_qp *queue, struct work *work)
{
    queue->room++;
    queue->device->outstanding--;
    work->queue = NULL;
    list_leave(&work->node);
    work_release(work);
}

void verbs_qp_destroy(struct verbs_qp *queue)
{
    struct verbs_device *device = queue->device;
    struct cds_list_head *node;

    rules_closing(device);
    repost_receives(queue);
    while ((node = list_pop(&queue->completions))) {
        struct work *work = list_completion(node)->work;

        if (node == &work->received.node)
            work_release(work);
    }
    while ((node = list_pop(&queue->batch)) || (node = list_pop(&queue->posted))) {
        struct work *work = list_work(node);

        if (!work->cancelled_at)
            work->cancelled_at = sim.now;
        device->setbacks += LONG_SETBACK;
        free_slot(queue, work);
    }
    if (queue->next_send)
        work_release(queue->next_send);
    descriptor_close(queue->descriptor);
    device->queues[queue->number - device->adapter->first_qp_number] = NULL;
    free(queue);
}

uint16_t verbs_qp_number(const struct verbs_qp *queue)
{
    return queue->number;
}

uint32_t verbs_qp_room(const struct verbs_qp *queue)
{
    return queue->room;
}

uint8_t *verbs_qp_next_frame(struct verbs_qp *queue)
{
    if (!queue->next_send)
        queue->next_send = work_create();
    return queue->next_send->frame;
}

static void add_to_batch(struct verbs_qp *queue, struct work *work,
                         const struct verbs_destination *destination, struct verbs_wr_context note)
{
    CHECK(queue->room, "%s posts to a full send queue", name_of(queue));
    CHECK(destination->ah && destination->ah->references, "%s posts without an address handle",
          name_of(queue));
    queue->room--;
    queue->device->outstanding++;
    work->from = queue->device;
    work->from_manager = queue == queue->device->queues[0];
    work->queue = queue;
    work->to = destination->ah->adapter;
    work->destination = *destination;
    work->address_generation = destination->ah->generation;
    work->note = note;
    work->posted_at = sim.now;
    list_join(&work->node, &queue->batch);
    rules_posted(work);
}

void verbs_qp_send(struct verbs_qp *queue, const struct verbs_destination *destination,
                   uint32_t length, struct verbs_wr_context context)
{
    struct work *work = queue->next_send;

    CHECK(work && length <= queue->options.frame_size, "%s sends no whole frame", name_of(queue));
    queue->next_send = NULL;
    work->length = length;
    sim.tallies[TALLY_FRAMES]++;
    add_to_batch(queue, work, destination, context);
}

void verbs_qp_read(struct verbs_qp *queue, const struct verbs_destination *destination,
                   const struct verbs_read *read, struct verbs_wr_context context)
{
    struct work *work = work_create();

    work->is_read = true;
    work->read = *read;
    sim.tallies[TALLY_READS]++;
    add_to_batch(queue, work, destination, context);
}

void verbs_qp_flush(struct verbs_qp *queue)
{
    if (cds_list_empty(&queue->batch))
        return;
    bool failed = queue->broken || one_in(fabric.weather.post_failure_rate);
    struct cds_list_head *node;

    while ((node = list_pop(&queue->batch))) {
        list_join(node, &queue->posted);
        work_launch(list_work(node), failed);
    }
}

static void notify(struct verbs_qp *queue)
{
    if (queue->armed)
        descriptor_set_readable(queue->descriptor, true);
    queue->armed = false;
}

void queue_complete(struct verbs_qp *queue, struct completion *completion)
{
    list_join(&completion->node, &queue->completions);
    notify(queue);
}

void queue_break(struct verbs_qp *queue)
{
    queue->broken = queue->device->closes_abruptly = true;
    notify(queue);
}

static struct verbs_completion take_receive(struct verbs_qp *queue, struct work *work)
{
    list_join(&work->received.node, &queue->lent);
    rules_received(work, queue->device);
    return (struct verbs_completion){
        .is_receive = true, .frame = work->frame, .length = work->length};
}

static struct verbs_completion take_send(struct verbs_qp *queue, struct work *work)
{
    const struct verbs_completion completion = {
        .result = verbs_result_of(work->status),
        .vendor_error = work->status,
        .context = work->note,
    };
    bool bounced = work->status == VERBS_CODE_NO_RECEIVE;

    if (work->status != VERBS_CODE_OK)
        sim.tallies[bounced ? TALLY_BOUNCES : TALLY_DEVICE_ERRORS]++;
    queue->device->setbacks += sim.now - work->posted_at > SLOW_WORK ? LONG_SETBACK : bounced;
    rules_completed(work, completion.result);
    free_slot(queue, work);
    return completion;
}

size_t verbs_qp_poll(struct verbs_qp *queue, struct verbs_completion *completions, size_t most)
{
    struct cds_list_head *node;
    size_t count = 0;

    verbs_qp_flush(queue);
    repost_receives(queue);
    while (count < most && (node = list_pop(&queue->completions))) {
        struct work *work = list_completion(node)->work;

        completions[count++] =
            node == &work->received.node ? take_receive(queue, work) : take_send(queue, work);
    }
    return count;
}

void verbs_qp_withhold(struct verbs_qp *queue, const uint8_t *frame)
{
    (void)frame;
    queue->withheld++;
}

void verbs_qp_restore(struct verbs_qp *queue)
{
    queue->withheld = 0;
}

int verbs_qp_fd(const struct verbs_qp *queue)
{
    return fabric.weather.lacks_channels ? -1 : queue->descriptor;
}

void verbs_qp_arm(struct verbs_qp *queue)
{
    repost_receives(queue);
    queue->armed = true;
}

void verbs_qp_acknowledge(struct verbs_qp *queue)
{
    descriptor_set_readable(queue->descriptor, false);
}

bool verbs_qp_is_broken(const struct verbs_qp *queue)
{
    return queue->broken;
}

bool device_may_write(const struct verbs_device *device, const uint8_t *memory, size_t length)
{
    struct work *work;

    for (unsigned i = 0; i < DEVICE_QUEUES_MAX && device->outstanding; i++) {
        if (!device->queues[i])
            continue;
        cds_list_for_each_entry(work, &device->queues[i]->posted, node) {
            const uint8_t *sink =
                work->is_read ? device_resolve(device, work->read.lkey, work->read.local_address, 0,
                                               VERBS_LOCAL_WRITE)
                              : NULL;

            if (sink && sink < memory + length && memory < sink + work->read.length)
                return true;
        }
    }
    return false;
}
