#include "device.h"

#include "base/list.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

FAKE(verbs_device_open);
FAKE(verbs_device_close);
FAKE(verbs_device_info);
FAKE(verbs_device_fd);
FAKE(verbs_device_is_lost);
FAKE(verbs_mr_register);
FAKE(verbs_mr_deregister);
FAKE(verbs_ah_acquire);
FAKE(verbs_ah_release);
FAKE(verbs_qp_create);
FAKE(verbs_qp_destroy);
FAKE(verbs_qp_number);
FAKE(verbs_qp_room);
FAKE(verbs_qp_next_frame);
FAKE(verbs_qp_send);
FAKE(verbs_qp_read);
FAKE(verbs_qp_flush);
FAKE(verbs_qp_poll);
FAKE(verbs_qp_fd);
FAKE(verbs_qp_arm);
FAKE(verbs_qp_acknowledge);
FAKE(verbs_qp_is_broken);
FAKE(verbs_qp_withhold);
FAKE(verbs_qp_restore);

/* Keys, handles and frames are each on the heap, so that AddressSanitizer sees their misuse. */

struct key {
    struct cds_list_head node;
    uint32_t value;
    enum verbs_access access;
    uint8_t *memory;
    size_t length;
};

struct verbs_ah {
    bool live;
};

struct work {
    struct cds_list_head node;
    struct verbs_qp *queue;
    struct verbs_read read; /* of length 0 for a SEND */
    struct verbs_completion completion;
};

struct verbs_qp {
    enum queue_index index;
    int descriptor;
    uint32_t room;
    bool broken;
    struct cds_list_head completed;
    struct cds_list_head polled;
    uint8_t frame[DEVICE_FRAME_MAX];
};

static struct verbs_device {
    struct verbs_device_info info;
    void (*hear)(enum queue_index, const uint8_t *, size_t);
    uint32_t send_depth;
    int descriptor;
    struct verbs_qp *queues[QUEUES];
    struct cds_list_head posted;
    struct cds_list_head keys;
    uint32_t last_key;
    unsigned addresses;
    unsigned addresses_max;
    bool refuses_keys;
    bool lost;
} the_device;

static uint64_t base_of(uint32_t key)
{
    return (uint64_t)key << 32;
}

static uint8_t *resolve(uint32_t value, enum verbs_access access, uint64_t address, uint32_t length)
{
    uint64_t offset = address - base_of(value);
    struct key *key;

    cds_list_for_each_entry(key, &the_device.keys, node) {
        if (key->value == value && key->access == access && offset <= key->length &&
            length <= key->length - offset)
            return key->memory + offset;
    }
    return NULL;
}

static void free_works(struct cds_list_head *list, const struct verbs_qp *queue)
{
    struct work *work;
    struct work *next;

    cds_list_for_each_entry_safe(work, next, list, node) {
        if (work->queue != queue)
            continue;
        cds_list_del(&work->node);
        free((void *)work->completion.frame);
        free(work);
    }
}

static struct work *add_work(struct verbs_qp *queue, struct cds_list_head *list)
{
    struct work *work = allocate(sizeof *work);

    work->queue = queue;
    cds_list_add_tail(&work->node, list);
    return work;
}

/* The far side */

void device_prepare(uint32_t send_depth,
                    void (*hear)(enum queue_index index, const uint8_t *bytes, size_t length))
{
    the_device = (struct verbs_device){
        .info = {.gid = DEVICE_GID(2),
                 .can_read = true,
                 .send_size = DEVICE_FRAME_MAX,
                 .numa_node = -1,
                 .pci_devfn = 16},
        .hear = hear,
        .addresses_max = UINT_MAX,
        .send_depth = send_depth,
    };
    CDS_INIT_LIST_HEAD(&the_device.posted);
    CDS_INIT_LIST_HEAD(&the_device.keys);
}

static void receive(enum queue_index index, struct verbs_completion completion)
{
    struct verbs_qp *queue = the_device.queues[index];

    if (!queue)
        return;
    completion.is_receive = true;
    completion.frame = completion.frame ? copy_of(completion.frame, completion.length) : NULL;
    add_work(queue, &queue->completed)->completion = completion;
    eventfd_write(queue->descriptor, 1);
}

void device_deliver(enum queue_index index, const uint8_t *bytes, size_t length)
{
    receive(index, (struct verbs_completion){.frame = bytes, .length = (uint32_t)length});
}

/* Until its completion a READ may write, also one that fails. So its sink must still be there. */
static void complete(struct work *work, enum verbs_result result)
{
    const struct verbs_read *read = &work->read;

    if (read->length) {
        uint8_t *sink = resolve(read->lkey, VERBS_LOCAL_WRITE, read->local_address, read->length);
        const uint8_t *source = read->remote_address == DEVICE_PEER_ADDRESS
                                    ? pattern()
                                    : device_read(read->rkey, read->remote_address, read->length);

        REQUIRE(sink);
        if (result == VERBS_OK && !source)
            result = VERBS_REFUSED;
        if (result == VERBS_OK)
            memmove(sink, source, read->length);
        else
            memset(sink, 0, read->length);
    }
    work->completion.result = work->completion.vendor_error = result;
    cds_list_del(&work->node);
    cds_list_add_tail(&work->node, &work->queue->completed);
    eventfd_write(work->queue->descriptor, 1);
}

void device_complete_all(enum verbs_result result)
{
    while (!cds_list_empty(&the_device.posted))
        complete(CONTAINER_OF(the_device.posted.next, struct work, node), result);
}

void device_complete(struct input *input)
{
    enum verbs_result result = take8(input) % (VERBS_LOCAL_ERROR + 1);
    struct cds_list_head *node = the_device.posted.next;

    for (int skip = take8(input) % 8; skip > 0 && node->next != &the_device.posted; skip--)
        node = node->next;
    if (node != &the_device.posted)
        complete(CONTAINER_OF(node, struct work, node), result);
}

void device_fail(struct input *input)
{
    uint8_t what = take8(input);
    enum queue_index index = what >> 2 & 1;

    the_device.refuses_keys = what & 1;
    the_device.addresses_max = what & 2 ? the_device.addresses : UINT_MAX;
    if (what & 8)
        receive(index, (struct verbs_completion){.result = VERBS_LOCAL_ERROR});
    if (what >> 4 == 0xe && the_device.queues[index])
        the_device.queues[index]->broken = true;
    if (what >> 4 == 0xf) {
        the_device.lost = true;
        eventfd_write(the_device.descriptor, 1);
    }
}

const uint8_t *device_read(uint32_t key, uint64_t address, uint32_t length)
{
    return resolve(key, VERBS_REMOTE_READ, address, length);
}

/* The device */

int fake_verbs_device_open(const char *name, struct verbs_device **device, struct error *error)
{
    (void)name, (void)error;
    the_device.descriptor = eventfd(0, EFD_NONBLOCK);
    *device = &the_device;
    return 0;
}

void fake_verbs_device_close(struct verbs_device *device)
{
    REQUIRE(!device->queues[MANAGER_QUEUE] && !device->queues[DATA_QUEUE]);
    REQUIRE(cds_list_empty(&device->keys) && device->addresses == 0);
    close(device->descriptor);
}

const struct verbs_device_info *fake_verbs_device_info(const struct verbs_device *device)
{
    return &device->info;
}

int fake_verbs_device_fd(const struct verbs_device *device)
{
    return device->descriptor;
}

bool fake_verbs_device_is_lost(struct verbs_device *device)
{
    return device->lost;
}

int fake_verbs_mr_register(struct verbs_device *device, void *memory, size_t length,
                           enum verbs_access access, struct verbs_mr *key, struct error *error)
{
    if (device->refuses_keys)
        return FAIL(error, -ENOMEM, "no key");
    struct key *made = allocate(sizeof *made);

    *made = (struct key){
        .value = ++device->last_key, .access = access, .memory = memory, .length = length};
    cds_list_add(&made->node, &device->keys);
    *key = (struct verbs_mr){(struct ibv_mr *)made, made->value, base_of(made->value)};
    return 0;
}

void fake_verbs_mr_deregister(struct verbs_device *device, struct verbs_mr *key)
{
    (void)device;
    cds_list_del(&((struct key *)key->mr)->node);
    free(key->mr);
    key->mr = NULL;
}

int fake_verbs_ah_acquire(struct verbs_device *device, const uint8_t gid[16],
                          struct verbs_ah **address, struct error *error)
{
    if (device->addresses == device->addresses_max || gid[0] != 0xfe)
        return FAIL(error, gid[0] == 0xfe ? -ENOMEM : -EINVAL, "no address handle");
    *address = allocate(sizeof **address);
    (*address)->live = true;
    device->addresses++;
    return 0;
}

void fake_verbs_ah_release(struct verbs_device *device, struct verbs_ah *address)
{
    device->addresses--;
    free(address);
}

/* Its queues */

int fake_verbs_qp_create(struct verbs_device *device, const struct verbs_qp_options *options,
                         struct verbs_qp **queue, struct error *error)
{
    struct verbs_qp *made = allocate(sizeof *made);

    (void)error;
    REQUIRE(options->frame_size == DEVICE_FRAME_MAX && !device->queues[DATA_QUEUE]);
    made->index = device->queues[MANAGER_QUEUE] ? DATA_QUEUE : MANAGER_QUEUE;
    made->descriptor = eventfd(0, EFD_NONBLOCK);
    made->room = device->send_depth;
    CDS_INIT_LIST_HEAD(&made->completed);
    CDS_INIT_LIST_HEAD(&made->polled);
    *queue = device->queues[made->index] = made;
    return 0;
}

void fake_verbs_qp_destroy(struct verbs_qp *queue)
{
    free_works(&the_device.posted, queue);
    free_works(&queue->completed, queue);
    free_works(&queue->polled, queue);
    the_device.queues[queue->index] = NULL;
    close(queue->descriptor);
    free(queue);
}

uint16_t fake_verbs_qp_number(const struct verbs_qp *queue)
{
    return (uint16_t)queue->index;
}

uint32_t fake_verbs_qp_room(const struct verbs_qp *queue)
{
    return queue->room;
}

uint8_t *fake_verbs_qp_next_frame(struct verbs_qp *queue)
{
    REQUIRE(queue->room > 0);
    return queue->frame;
}

static struct work *post(struct verbs_qp *queue, const struct verbs_destination *destination,
                         struct verbs_wr_context context)
{
    struct work *work = add_work(queue, &the_device.posted);

    REQUIRE(queue->room > 0 && destination->ah && destination->ah->live);
    queue->room--;
    work->completion.context = context;
    return work;
}

void fake_verbs_qp_send(struct verbs_qp *queue, const struct verbs_destination *destination,
                        uint32_t length, struct verbs_wr_context context)
{
    post(queue, destination, context);
    the_device.hear(queue->index, queue->frame, length);
}

void fake_verbs_qp_read(struct verbs_qp *queue, const struct verbs_destination *destination,
                        const struct verbs_read *read, struct verbs_wr_context context)
{
    REQUIRE(read->length > 0 && read->length <= PATTERN_SIZE);
    post(queue, destination, context)->read = *read;
}

void fake_verbs_qp_flush(struct verbs_qp *queue)
{
    REQUIRE(the_device.queues[queue->index] == queue);
}

size_t fake_verbs_qp_poll(struct verbs_qp *queue, struct verbs_completion *completions, size_t most)
{
    size_t count = 0;

    free_works(&queue->polled, queue);
    while (count < most && !cds_list_empty(&queue->completed)) {
        struct work *work = CONTAINER_OF(queue->completed.next, struct work, node);

        cds_list_move(&work->node, &queue->polled);
        queue->room += !work->completion.is_receive;
        completions[count++] = work->completion;
    }
    return count;
}

int fake_verbs_qp_fd(const struct verbs_qp *queue)
{
    return queue->descriptor;
}

void fake_verbs_qp_arm(struct verbs_qp *queue)
{
    free_works(&queue->polled, queue);
}

void fake_verbs_qp_acknowledge(struct verbs_qp *queue)
{
    eventfd_t count;

    eventfd_read(queue->descriptor, &count);
}

bool fake_verbs_qp_is_broken(const struct verbs_qp *queue)
{
    return queue->broken;
}

/* Receives never run out here. */
void fake_verbs_qp_withhold(struct verbs_qp *queue, const uint8_t *frame)
{
    REQUIRE(frame && !cds_list_empty(&queue->polled));
}

void fake_verbs_qp_restore(struct verbs_qp *queue)
{
    REQUIRE(the_device.queues[queue->index] == queue);
}
