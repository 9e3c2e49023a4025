/* The script `count` leaves out the functions named mock_*: the device's share of a turn. */
#include "fabric.h"

#include "check.h"

#include "rdma/provider.h"

#include <efalnet/protocol.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#define DEPTH 4096U
#define QUEUES_MAX 8U
#define KEYS_MAX 4096U
#define SEND_SIZE 8928U
#define NAME_OFFSET 8 /* in a GID: the mark, then the number */
#define NAME_SIZE 8

static const char mark[4] = {'c', 'o', 's', 't'};

struct address {
    struct ibv_ah ah;
    uint32_t number;
};

struct key {
    struct ibv_mr mr;
    uint64_t base;
};

struct request {
    uint64_t id;
    bool is_read;
    struct ibv_sge local;
    uint32_t rkey;
    uint64_t remote_address;
    uint32_t peer;
    uint32_t qp_number;
};

struct completion {
    uint64_t id;
    uint32_t length;
};

/* Rings of DEPTH. */
struct counts {
    uint32_t taken;
    uint32_t added;
};

struct queue {
    _Alignas(CACHE_LINE) struct ibv_qp_ex qp;
    struct ibv_cq_ex cq;
    struct ibv_comp_channel channel;
    const struct worker *worker;
    bool armed;
    bool woken;
    uint32_t composed; /* requests, with those that wait for the doorbell */
    uint32_t polled_length;
    struct counts requested, receiving, completed;
    struct request requests[DEPTH];
    struct request receives[DEPTH];
    struct completion completions[DEPTH];
};

struct adapter {
    struct ibv_context context;
    struct ibv_pd pd;
    unsigned address_count;
    unsigned queue_count;
    unsigned key_count;
    struct queue queues[QUEUES_MAX];
    struct key keys[KEYS_MAX];
};

static struct adapter adapters[2];
static unsigned adapter_count;
static const struct worker *running;
static bool bulk_is_sealed;

void fabric_gid(uint32_t number, uint8_t gid[16])
{
    memcpy(gid, (uint8_t[NAME_OFFSET]){0xfe, 0x80}, NAME_OFFSET);
    memcpy(gid + NAME_OFFSET, mark, sizeof mark);
    memcpy(gid + NAME_OFFSET + sizeof mark, &number, sizeof number);
}

void fabric_set_worker(const struct worker *worker)
{
    running = worker;
}

void fabric_seal_bulk(void)
{
    bulk_is_sealed = true;
}

static struct queue *qp_queue(struct ibv_qp_ex *qp)
{
    return CONTAINER_OF(qp, struct queue, qp);
}

static struct queue *cq_queue(struct ibv_cq_ex *cq)
{
    return CONTAINER_OF(cq, struct queue, cq);
}

static struct request *last_request(struct ibv_qp_ex *qp)
{
    return &qp_queue(qp)->requests[(qp_queue(qp)->composed - 1) % DEPTH];
}

static void mock_start(struct ibv_qp_ex *qp)
{
    qp_queue(qp)->composed = qp_queue(qp)->requested.added;
}

static void mock_send(struct ibv_qp_ex *qp)
{
    qp_queue(qp)->composed++;
    *last_request(qp) = (struct request){.id = qp->wr_id};
}

static void mock_read(struct ibv_qp_ex *qp, uint32_t key, uint64_t address)
{
    qp_queue(qp)->composed++;
    *last_request(qp) =
        (struct request){.id = qp->wr_id, .is_read = true, .rkey = key, .remote_address = address};
}

static void mock_set_range(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, uint32_t length)
{
    last_request(qp)->local = (struct ibv_sge){.addr = address, .length = length, .lkey = key};
}

static void mock_set_address(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t number,
                             uint32_t qkey)
{
    (void)qkey;
    last_request(qp)->peer = CONTAINER_OF(ah, struct address, ah)->number;
    last_request(qp)->qp_number = number;
}

static int mock_complete(struct ibv_qp_ex *qp)
{
    qp_queue(qp)->requested.added = qp_queue(qp)->composed;
    return 0;
}

static int mock_post_receives(struct ibv_qp *qp, struct ibv_recv_wr *chain,
                              struct ibv_recv_wr **refused)
{
    struct queue *queue = CONTAINER_OF(qp, struct queue, qp.qp_base);

    (void)refused;
    for (; chain; chain = chain->next)
        queue->receives[queue->receiving.added++ % DEPTH] =
            (struct request){.id = chain->wr_id, .local = *chain->sg_list};
    return 0;
}

static int take_completion(struct queue *queue)
{
    if (queue->completed.taken == queue->completed.added)
        return ENOENT;
    const struct completion *completion = &queue->completions[queue->completed.taken++ % DEPTH];

    queue->cq.wr_id = completion->id;
    queue->polled_length = completion->length;
    return 0;
}

static int mock_start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attributes)
{
    (void)attributes;
    cq_queue(cq)->worker = running;
    return take_completion(cq_queue(cq));
}

static int mock_next_poll(struct ibv_cq_ex *cq)
{
    return take_completion(cq_queue(cq));
}

static void mock_end_poll(struct ibv_cq_ex *cq)
{
    (void)cq;
}

static uint32_t mock_read_length(struct ibv_cq_ex *cq)
{
    return cq_queue(cq)->polled_length;
}

static int mock_arm(struct ibv_cq *cq, int solicited_only)
{
    (void)solicited_only;
    cq_queue((struct ibv_cq_ex *)cq)->armed = true;
    return 0;
}

static int mock_take_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context)
{
    struct queue *queue = CONTAINER_OF(channel, struct queue, channel);
    eventfd_t count;

    *cq = ibv_cq_ex_to_cq(&queue->cq);
    *context = NULL;
    queue->woken = false;
    return eventfd_read(channel->fd, &count);
}

static void mock_acknowledge(struct ibv_cq *cq, unsigned count)
{
    (void)cq, (void)count;
}

static struct ibv_ah *mock_create_address(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
    struct adapter *adapter = CONTAINER_OF(pd, struct adapter, pd);
    struct address *address =
        adapter->address_count < FABRIC_ADDRESS_HANDLES ? calloc(1, sizeof *address) : NULL;

    if (!address) {
        errno = ENOMEM;
        return NULL;
    }
    adapter->address_count++;
    address->ah.pd = pd;
    memcpy(&address->number, attributes->grh.dgid.raw + NAME_OFFSET + sizeof mark,
           sizeof address->number);
    return &address->ah;
}

static int mock_destroy_address(struct ibv_ah *ah)
{
    CONTAINER_OF(ah->pd, struct adapter, pd)->address_count--;
    free(CONTAINER_OF(ah, struct address, ah));
    return 0;
}

static struct ibv_mr *register_memory(struct ibv_pd *pd, void *memory, size_t length, uint64_t base,
                                      int access)
{
    struct adapter *adapter = CONTAINER_OF(pd, struct adapter, pd);
    uint32_t number = adapter->key_count++;

    (void)access;
    CHECK(number < KEYS_MAX, "too many keys");
    adapter->keys[number] =
        (struct key){{.addr = memory, .length = length, .lkey = number, .rkey = number}, base};
    return &adapter->keys[number].mr;
}

static int deregister_memory(struct ibv_mr *mr)
{
    mr->length = 0;
    return 0;
}

static int create_pair(struct verbs_device *device, const struct verbs_qp_options *options,
                       struct verbs_pair *pair, struct error *error)
{
    struct adapter *adapter = CONTAINER_OF(device->context, struct adapter, context);
    uint32_t number = adapter->queue_count++;

    (void)options, (void)error;
    CHECK(number < QUEUES_MAX, "too many queues");
    struct queue *queue = &adapter->queues[number];

    queue->qp = (struct ibv_qp_ex){
        .qp_base = {.context = device->context, .qp_num = number},
        .wr_start = mock_start,
        .wr_send = mock_send,
        .wr_rdma_read = mock_read,
        .wr_set_sge = mock_set_range,
        .wr_set_ud_addr = mock_set_address,
        .wr_complete = mock_complete,
    };
    queue->cq = (struct ibv_cq_ex){
        .context = device->context,
        .start_poll = mock_start_poll,
        .next_poll = mock_next_poll,
        .end_poll = mock_end_poll,
        .read_byte_len = mock_read_length,
    };
    queue->channel.fd = eventfd(0, EFD_NONBLOCK);
    *pair = (struct verbs_pair){&queue->channel, &queue->cq, &queue->qp.qp_base};
    return 0;
}

static struct ibv_qp_ex *extend(struct ibv_qp *qp)
{
    return CONTAINER_OF(qp, struct ibv_qp_ex, qp_base);
}

static int open_device(struct verbs_device *device, const char *name, struct error *error)
{
    (void)error;
    CHECK(adapter_count < ARRAY_LENGTH(adapters), "too many devices");
    struct adapter *adapter = &adapters[adapter_count++];

    adapter->context = (struct ibv_context){
        .ops = {.post_recv = mock_post_receives, .req_notify_cq = mock_arm}, .async_fd = -1};
    device->context = &adapter->context;
    device->pd = &adapter->pd;
    device->can_limit_retries = true;
    device->info = (struct verbs_device_info){.can_read = true, .send_size = SEND_SIZE};
    snprintf(device->info.name, sizeof device->info.name, "%s", name);
    fabric_gid(0, device->info.gid);
    device->limits = (struct verbs_limits){.send_depth = DEPTH / 2,
                                           .receive_depth = DEPTH / 2,
                                           .queue_pairs = QUEUES_MAX,
                                           .completion_queues = QUEUES_MAX,
                                           .ahs = FABRIC_ADDRESS_HANDLES};
    return 0;
}

/* The nodes live as long as the process, so nothing is ever closed. */
const struct verbs_provider verbs_hardware_provider = {
    .open = open_device,
    .create_pair = create_pair,
    .reg_mr_iova = register_memory,
    .dereg_mr = deregister_memory,
    .create_ah = mock_create_address,
    .destroy_ah = mock_destroy_address,
    .qp_to_qp_ex = extend,
    .get_cq_event = mock_take_event,
    .ack_cq_events = mock_acknowledge,
};

static uint8_t *resolve(const struct adapter *adapter, uint32_t number, uint64_t address,
                        uint32_t length)
{
    const struct key *key = &adapter->keys[number % KEYS_MAX];

    CHECK(address >= key->base && address - key->base + length <= key->mr.length,
          "a range lies outside key %u", number);
    return (uint8_t *)key->mr.addr + (address - key->base);
}

static void copy_exchanging(uint8_t *to, const uint8_t *from, size_t length, uint32_t peer)
{
    const uint8_t *end = to + length;

    memcpy(to, from, length);
    for (; (to = memmem(to, end - to, mark, sizeof mark)) && end - to >= NAME_SIZE;
         to += NAME_SIZE) {
        uint32_t number;

        memcpy(&number, to + sizeof mark, sizeof number);
        number ^= peer;
        memcpy(to + sizeof mark, &number, sizeof number);
    }
}

static void complete(struct queue *queue, uint64_t id, uint32_t length)
{
    queue->completions[queue->completed.added++ % DEPTH] = (struct completion){id, length};
    if (queue->armed)
        queue->woken = eventfd_write(queue->channel.fd, 1) == 0;
    queue->armed = false;
}

static void carry_read(uint8_t *sink, const struct adapter *far, const struct request *read)
{
    uint32_t length = read->local.length;
    uint8_t *source = resolve(far, read->rkey, read->remote_address, length);

    if (bulk_is_sealed && length == EFALNET_MTU)
        CHECK(mprotect(source, length, PROT_NONE) == 0 && mprotect(sink, length, PROT_NONE) == 0,
              "cannot seal a buffer");
    else
        copy_exchanging(sink, source, length, read->peer);
}

/* Returns false if the receiver has no buffer yet. */
static bool carry(const struct adapter *near, struct adapter *far, const struct request *request)
{
    const struct ibv_sge *range = &request->local;
    uint8_t *local = resolve(near, range->lkey, range->addr, range->length);
    struct queue *target = &far->queues[request->qp_number % QUEUES_MAX];

    if (request->is_read) {
        carry_read(local, far, request);
        return true;
    }
    if (target->receiving.taken == target->receiving.added)
        return false;
    const struct request *receive = &target->receives[target->receiving.taken++ % DEPTH];

    copy_exchanging(resolve(far, receive->local.lkey, receive->local.addr, range->length), local,
                    range->length, request->peer);
    complete(target, receive->id, range->length);
    return true;
}

static bool move_queue(const struct adapter *near, struct adapter *far, struct queue *queue)
{
    uint32_t first = queue->requested.taken;

    for (; queue->requested.taken != queue->requested.added; queue->requested.taken++) {
        const struct request *request = &queue->requests[queue->requested.taken % DEPTH];

        if (!carry(near, far, request))
            break;
        complete(queue, request->id, 0);
    }
    return queue->requested.taken != first;
}

bool fabric_move(void)
{
    bool moved = false;

    for (unsigned side = 0; side < 2; side++) {
        for (unsigned i = 0; i < adapters[side].queue_count; i++)
            moved |= move_queue(&adapters[side], &adapters[!side], &adapters[side].queues[i]);
    }
    return moved;
}

static const struct queue *queue_of(const struct worker *worker)
{
    for (unsigned side = 0; side < 2; side++) {
        for (unsigned i = 0; i < adapters[side].queue_count; i++) {
            if (adapters[side].queues[i].worker == worker)
                return &adapters[side].queues[i];
        }
    }
    static const struct queue none; /* the registrar's */

    return &none;
}

bool fabric_has_work_for(const struct worker *worker)
{
    return queue_of(worker)->completed.taken != queue_of(worker)->completed.added;
}

bool fabric_has_woken(const struct worker *worker)
{
    return queue_of(worker)->woken;
}
