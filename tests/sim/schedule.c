/* Picks what happens next: the agenda's first item, or one loop iteration of one thread. */
#include "client.h"
#include "core.h"
#include "host.h"
#include "lib/fake_rcu.h"
#include "plumbing.h"

#define ITERATIONS_MAX 2000000U
#define DOZE_STRIDE (20 * SECOND)

struct iteration {
    nanos due;
    struct host *host; /* NULL for the agenda */
    unsigned thread;
};

static void enter(struct worker *worker)
{
    worker->now = sim.now;
    world.running = worker;
}

void world_enter(struct lnet_worker *worker)
{
    enter(&worker->loop);
}

static bool has_halted(const struct worker *worker)
{
    for (const struct host *host = world.hosts; host < world.hosts + world.host_count; host++) {
        for (unsigned i = 0; host->node && lnet_node_loop(host->node, i); i++) {
            if (lnet_node_loop(host->node, i) == worker)
                return host->node->halted;
        }
    }
    sim_fail("a worker of no node is called");
}

void host_stall(struct host *host, unsigned thread, nanos duration)
{
    TRACE("%c's thread %u stalls for %ju us", host->name, thread, duration / MICROSECOND);
    host->threads[thread].stalled_until = sim.now + duration;
    host_set_back(host);
    for (unsigned rail = 0; rail < RAILS_MAX; rail++) {
        struct adapter *adapter = host_adapter(host, rail);

        adapter->stalled_until = MAX(adapter->stalled_until, sim.now + duration);
    }
}

FAKE(worker_call);
FAKE(worker_catch_up);

/* As with a thread, the call comes behind the worker's tasks, and perhaps behind a whole iteration.
 */
void fake_worker_call(struct worker *worker, void (*function)(void *), void *argument)
{
    const struct worker *caller = world.running;

    if (!has_halted(worker) && worker != caller) {
        enter(worker);
        if (draw(2))
            worker_step(worker, sim.now);
        real_worker_catch_up(worker);
    }
    real_worker_call(worker, function, argument);
    world.running = caller;
}

void fake_worker_catch_up(struct worker *worker)
{
    const struct worker *caller = world.running;

    enter(worker);
    real_worker_catch_up(worker);
    world.running = caller;
}

static nanos thread_due(struct thread *thread, const struct worker *worker, nanos stride)
{
    nanos timer = worker_next_timer(worker);

    if (thread->ready_at == NEVER && worker_is_wanted(worker))
        thread->ready_at = sim.now + 1 + draw((uint32_t)world.longest_wakeup);
    if (stride && timer != NEVER)
        timer = roundup(timer, stride);
    return MAX(MIN(thread->ready_at, timer), thread->stalled_until);
}

static struct iteration next_iteration(nanos stride)
{
    struct iteration next = {.due = sim_next_due()};

    descriptors_poll();
    for (struct host *host = world.hosts; host < world.hosts + world.host_count; host++) {
        for (unsigned i = 0; host->node && lnet_node_loop(host->node, i); i++) {
            nanos due = thread_due(&host->threads[i], lnet_node_loop(host->node, i), stride);

            if (due < next.due)
                next = (struct iteration){due, host, i};
        }
    }
    return next;
}

/* Returns false, with the clock at `end`, if nothing is due before that. */
static bool advance(nanos end, nanos stride)
{
    struct iteration iteration = next_iteration(stride);

    if (iteration.due > end) {
        sim.now = end;
        return false;
    }
    CHECK(++world.iterations < ITERATIONS_MAX, "the nodes never come to rest");
    if (!iteration.host) {
        sim_run_next();
        return true;
    }
    struct worker *worker = lnet_node_loop(iteration.host->node, iteration.thread);

    sim.now = MAX(sim.now, iteration.due);
    iteration.host->threads[iteration.thread].ready_at = NEVER;
    world.running = worker;
    worker_step(worker, sim.now);
    clients_poll(iteration.host);
    CHECK(iteration.host->node->router.budget.size <= iteration.host->plan.settings.router_memory,
          "limit: %c's router buffers exceed its memory", iteration.host->name);
    return true;
}

void world_run_for(nanos duration)
{
    for (nanos end = sim.now + duration; advance(end, 0);)
        continue;
}

bool world_run_until(bool (*condition)(void), nanos longest)
{
    for (nanos end = sim.now + longest; !condition();) {
        if (!advance(end, 0))
            return false;
    }
    return true;
}

bool world_is_quiet(void)
{
    if (fabric.work_count || !grace_is_idle() || memory_pooled_objects() || !tcp_is_idle())
        return false;
    descriptors_poll();
    for (struct host *host = world.hosts; host < world.hosts + world.host_count; host++) {
        for (unsigned i = 0; host->node && lnet_node_loop(host->node, i); i++) {
            if (worker_is_wanted(lnet_node_loop(host->node, i)))
                return false;
        }
    }
    return true;
}

void world_doze(nanos duration)
{
    TRACE("nothing is asked for %ju s", duration / SECOND);
    for (nanos end = sim.now + duration; advance(end, world_is_quiet() ? DOZE_STRIDE : 0);)
        continue;
}
