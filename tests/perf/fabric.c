#include "fabric.h"

#include "lib/mock_efa.h"
#include "lib/verify.h"

#include <efalnet/protocol.h>

#include <string.h>
#include <sys/mman.h>

#define NAME_OFFSET 8 /* in a GID: the mark, then the number */
#define NAME_SIZE 8

static const char mark[4] = {'c', 'o', 's', 't'};

static struct mock_device devices[4];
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

static struct mock_device *open_device(const char *name, struct verbs_device *verbs)
{
    static size_t count;

    VERIFY(count < ARRAY_LENGTH(devices), "%s is a device too many", name);
    fabric_gid(0, verbs->info.gid);
    return &devices[count++];
}

static void note_poller(struct mock_qp *qp)
{
    qp->poller = running;
}

const struct mock_hooks mock_hooks = {.open = open_device, .poll = note_poller};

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

static void carry_read(uint8_t *sink, const struct mock_device *far, const struct mock_wr *read,
                       uint32_t peer)
{
    uint32_t length = read->local.length;
    uint8_t *source =
        mock_resolve(far, read->rkey, read->remote_address, length, IBV_ACCESS_REMOTE_READ);

    VERIFY(source, "a range lies outside rkey %u", read->rkey);
    if (bulk_is_sealed && length == EFALNET_MTU)
        VERIFY(mprotect(source, length, PROT_NONE) == 0 && mprotect(sink, length, PROT_NONE) == 0,
               "cannot seal a buffer");
    else
        copy_exchanging(sink, source, length, peer);
}

/* Returns false if the receiver has no buffer yet. */
static bool carry(const struct mock_device *near, struct mock_device *far, const struct mock_wr *wr)
{
    uint8_t *local = mock_local_memory(near, wr);
    struct mock_qp *target = far->qps[wr->qp_number % MOCK_QPS_MAX];
    uint32_t length = wr->local.length;
    uint32_t peer;

    memcpy(&peer, wr->gid + NAME_OFFSET + sizeof mark, sizeof peer);
    if (wr->is_read)
        carry_read(local, far, wr, peer);
    else if (mock_can_receive(target))
        copy_exchanging(mock_receive(target, length, VERBS_CODE_OK, NULL), local, length, peer);
    else
        return false;
    return true;
}

bool fabric_move(void)
{
    const struct mock_wr *wr;
    bool moved = false;

    for (unsigned i = 0; i < ARRAY_LENGTH(devices) * MOCK_QPS_MAX; i++) {
        unsigned side = i / MOCK_QPS_MAX;
        struct mock_qp *qp = devices[side].qps[i % MOCK_QPS_MAX];

        while (qp && (wr = mock_peek_wr(qp)) && carry(qp->device, &devices[side ^ 1], wr)) {
            mock_complete(qp, mock_take_wr(qp)->id, VERBS_CODE_OK, NULL);
            moved = true;
        }
    }
    return moved;
}

static bool any_qp(const struct worker *worker, bool (*condition)(const struct mock_qp *))
{
    for (unsigned i = 0; i < ARRAY_LENGTH(devices) * MOCK_QPS_MAX; i++) {
        const struct mock_qp *qp = devices[i / MOCK_QPS_MAX].qps[i % MOCK_QPS_MAX];

        if (qp && qp->poller == worker && condition(qp))
            return true;
    }
    return false;
}

static bool is_signalled(const struct mock_qp *qp)
{
    return qp->signalled;
}

bool fabric_has_work_for(const struct worker *worker)
{
    return any_qp(worker, mock_has_completion);
}

bool fabric_has_woken(const struct worker *worker)
{
    return any_qp(worker, is_signalled);
}
