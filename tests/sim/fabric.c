/* What becomes of a SEND or a READ between its post and its completion. */
#include "fabric.h"

#include "client.h"
#include "core.h"
#include "rules.h"

#include <string.h>

#define WORK_MAX 4096U
#define RNR_INTERVAL (40 * MICROSECOND)

/* How long a frame may stay in the network after its QP has gone. */
#define STRAGGLING_TIME (50 * MILLISECOND)

struct fabric fabric;

static struct work works[WORK_MAX];
static struct work *free_works[WORK_MAX];
static unsigned works_touched;

void fabric_begin(const struct conditions *conditions)
{
    fabric.conditions = *conditions;
    fabric.device_count = fabric.work_count = fabric.reads_held = works_touched = 0;
    fabric.mrs_refused = 0;
    for (unsigned i = 0; i < ADAPTERS_MAX; i++)
        fabric.adapters[i] =
            (struct adapter){.name = {(char)('a' + i / RAILS_MAX), (char)('0' + i % RAILS_MAX)}};
}

void fabric_heal(void)
{
    struct conditions *conditions = &fabric.conditions;

    conditions->work_failure_rate = conditions->post_failure_rate = conditions->mr_failure_rate = 0;
    conditions->bounce_rate = 0;
    conditions->longest_delay = MIN(conditions->longest_delay, MILLISECOND);
    conditions->qp_limit = MOCK_QPS_MAX;
    conditions->ah_limit = ADAPTERS_MAX;
    for (unsigned i = 0; i < ADAPTERS_MAX; i++) {
        struct adapter *adapter = &fabric.adapters[i];

        memset(adapter->cut_until, 0, sizeof adapter->cut_until);
        adapter->busy_until = adapter->no_mrs_until = adapter->no_ahs_until = 0;
    }
}

nanos fabric_draw_latency(void)
{
    const struct conditions *conditions = &fabric.conditions;

    return draw_time(2 * MICROSECOND, one_in(conditions->delay_rate) ? conditions->longest_delay
                                                                     : conditions->latency);
}

bool fabric_is_cut(const struct adapter *from, const struct adapter *to)
{
    return sim.now < from->cut_until[adapter_index(to)];
}

struct work *work_create(void)
{
    unsigned free_count = works_touched - fabric.work_count++;

    CHECK(fabric.work_count <= WORK_MAX, "too much work is under way");
    struct work *work = free_count ? free_works[free_count - 1] : &works[works_touched++];

    memset(work, 0, offsetof(struct work, frame));
    work->references = 1;
    return work;
}

void work_release(struct work *work)
{
    if (--work->references == 0)
        free_works[works_touched - fabric.work_count--] = work;
}

static void continue_after(nanos delay, struct work *work, void (*run)(void *))
{
    work->references++;
    sim_after(delay, run, work);
}

static void complete(void *argument)
{
    struct work *work = argument;

    fabric.reads_held -= work->wr.is_read && work->status == VERBS_CODE_OK;
    if (work->queue && !work->from->gone)
        mock_complete(work->queue, work->wr.id, work->status, work);
    work_release(work);
}

static void finalize(struct work *work, enum verbs_code status)
{
    const struct conditions *conditions = &fabric.conditions;
    nanos delay = fabric_draw_latency();

    if (status == VERBS_CODE_SILENT || status == VERBS_CODE_UNREACHABLE)
        delay += MAX(work->posted_at + conditions->patience, sim.now) - sim.now;
    if (!work->from_manager)
        delay +=
            work->wr.is_read ? conditions->read_completion_hold : conditions->send_completion_hold;
    work->status = status;
    fabric.reads_held += work->wr.is_read && status == VERBS_CODE_OK;
    continue_after(delay, work, complete);
}

static void lose(struct work *work, enum verbs_code status)
{
    rules_lost(work);
    finalize(work, status);
}

/* The far device has done its part, but word of that may not come back. */
static enum verbs_code draw_outcome(const struct work *work)
{
    if (fabric_is_cut(work->to, work->from->adapter))
        return VERBS_CODE_SILENT;
    if (!one_in(2 * fabric.conditions.work_failure_rate))
        return VERBS_CODE_OK;
    return DRAW_FROM(VERBS_CODE_SILENT, VERBS_CODE_ABORTED, VERBS_CODE_BAD_ANSWER);
}

static void serve_read(struct work *work, const struct device *owner)
{
    uint32_t length = work->wr.local.length;
    const uint8_t *source = mock_resolve(&owner->mock, work->wr.rkey, work->wr.remote_address,
                                         length, IBV_ACCESS_REMOTE_READ);
    uint8_t *sink = mock_local_memory(&work->from->mock, &work->wr);

    if (!owner->ahs[adapter_index(work->from->adapter)].exists) {
        CHECK(!source, "progress: %s has given up the address handle that a READ needs",
              work->to->name);
        finalize(work, VERBS_CODE_UNKNOWN_PEER);
    } else if (!source) {
        finalize(work, VERBS_CODE_BAD_REMOTE_KEY);
    } else {
        enum verbs_code status = draw_outcome(work);

        clients_check_access(source, length, "reads");
        clients_check_access(sink, length, "writes");
        memmove(sink, source, status == VERBS_CODE_OK ? length : draw(length + 1));
        finalize(work, status);
    }
}

static void arrive(void *argument);

static void serve_send(struct work *work, struct mock_qp *queue)
{
    if (mock_can_receive(queue) && sim.now >= work->to->busy_until &&
        !one_in(fabric.conditions.bounce_rate)) {
        sim.tallies[TALLY_STRAGGLERS] += work->from->gone;
        work->references++;
        memcpy(mock_receive(queue, work->length, VERBS_CODE_OK, work), work->frame, work->length);
        finalize(work, draw_outcome(work));
    } else if (work->queue && work->bounces++ < work->queue->options.rnr_retry && one_in(2)) {
        continue_after(RNR_INTERVAL, work, arrive);
    } else {
        lose(work, VERBS_CODE_NO_RECEIVE);
    }
}

static void reach_device(struct work *work, const struct device *device)
{
    static const enum verbs_code wrong_qkey[] = {VERBS_CODE_NO_SUCH_QP, VERBS_CODE_SILENT,
                                                 VERBS_CODE_OK};
    unsigned index = (uint16_t)(work->wr.qp_number - work->to->first_qp_number);
    struct mock_qp *queue = device && index < MOCK_QPS_MAX ? device->mock.qps[index] : NULL;

    if (!queue || queue->broken || device->gone)
        lose(work, VERBS_CODE_NO_SUCH_QP);
    else if (queue->options.qkey != work->wr.qkey)
        lose(work, wrong_qkey[work->wr.is_read ? 0 : fabric.conditions.wrong_qkey_outcome]);
    else if (work->wr.is_read)
        serve_read(work, device);
    else
        serve_send(work, queue);
}

static bool is_cancelled(const struct work *work)
{
    if (work->cancelled_at)
        return work->wr.is_read || sim.now - work->cancelled_at > STRAGGLING_TIME;
    return work->from->ahs[adapter_index(work->to)].generation != work->ah_generation;
}

static void arrive(void *argument)
{
    struct work *work = argument;
    nanos patience = fabric.conditions.patience;
    bool is_cut = fabric_is_cut(work->from->adapter, work->to);

    if (is_cancelled(work))
        lose(work, VERBS_CODE_FLUSHED);
    else if (work->cancelled_at && one_in(2)) /* to meet its sender's next life */
        continue_after(draw_time(MILLISECOND, STRAGGLING_TIME / 4), work, arrive);
    else if (is_cut && sim.now < work->posted_at + patience)
        continue_after(patience / 4, work, arrive);
    else if (is_cut || one_in(2 * fabric.conditions.work_failure_rate))
        lose(work, DRAW_FROM(VERBS_CODE_SILENT, VERBS_CODE_UNREACHABLE));
    else
        reach_device(work, work->to->device);
    work_release(work);
}

void work_launch(struct work *work)
{
    if (work->from->gone)
        lose(work, VERBS_CODE_INTERNAL);
    else
        continue_after(fabric_draw_latency(), work, arrive);
}
