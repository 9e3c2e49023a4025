#include "lnet/diag/fault.h"

#include <errno.h>
#include <stdlib.h>

static void tell_workers(struct lnet_node *node)
{
    for (unsigned i = 0; i <= node->settings.workers; i++)
        node->workers[i].has_faults = node->fault_count != 0;
}

int lnet_fault_add(struct lnet_node *node, const struct lnet_fault_spec *spec, struct error *error)
{
    if (node->fault_count == LNET_FAULTS_MAX)
        return FAIL(error, -ENOSPC, "a node has at most %u fault rules", LNET_FAULTS_MAX);
    struct lnet_fault *fault = calloc(1, sizeof *fault);

    if (!fault)
        return FAIL(error, -ENOMEM, "out of memory for a fault rule");
    fault->spec = *spec;
    fault->id = ++node->last_fault_id;
    if (spec->interval)
        atomic_init(&fault->next_fire,
                    node->control->loop.now + random_next(&node->control->random) % spec->interval);
    lnet_node_pause(node);
    cds_list_add_tail(&fault->node, &node->faults);
    node->fault_count++;
    tell_workers(node);
    lnet_node_resume(node);
    return 0;
}

void lnet_fault_remove(struct lnet_node *node, struct lnet_fault *fault)
{
    lnet_node_pause(node);
    cds_list_del(&fault->node);
    node->fault_count--;
    tell_workers(node);
    lnet_node_resume(node);
    free(fault);
}

void lnet_fault_reset(struct lnet_fault *fault)
{
    atomic_store_explicit(&fault->matched, 0, memory_order_relaxed);
    atomic_store_explicit(&fault->fired, 0, memory_order_relaxed);
    for (size_t i = 0; i < ARRAY_LENGTH(fault->fired_by_type); i++)
        atomic_store_explicit(&fault->fired_by_type[i], 0, memory_order_relaxed);
}

bool lnet_fault_exists(const struct lnet_node *node, uint64_t id)
{
    const struct lnet_fault *fault;

    cds_list_for_each_entry(fault, &node->faults, node) {
        if (fault->id == id)
            return true;
    }
    return false;
}

/* As in the kernel, each run of `rate` has one strike, at a random place. */
static bool is_due(struct lnet_worker *worker, struct lnet_fault *fault)
{
    const struct lnet_fault_spec *spec = &fault->spec;
    uint64_t number = atomic_fetch_add_explicit(&fault->matched, 1, memory_order_relaxed);

    if (spec->at_random)
        return random_next(&worker->random) >> 63;
    if (spec->rate)
        return number % spec->rate ==
               random_mix(worker->node->hash_key + fault->id + number / spec->rate) % spec->rate;
    nanos due = atomic_load_explicit(&fault->next_fire, memory_order_relaxed);

    return !spec->interval || (worker->loop.now >= due &&
                               atomic_compare_exchange_strong_explicit(
                                   &fault->next_fire, &due, worker->loop.now + spec->interval,
                                   memory_order_relaxed, memory_order_relaxed));
}

static bool fires(struct lnet_worker *worker, struct lnet_fault *fault, unsigned type)
{
    if (!is_due(worker, fault))
        return false;
    uint64_t fired = atomic_load_explicit(&fault->fired, memory_order_relaxed);

    do {
        if (fault->spec.count && fired >= fault->spec.count)
            return false;
    } while (!atomic_compare_exchange_weak_explicit(&fault->fired, &fired, fired + 1,
                                                    memory_order_relaxed, memory_order_relaxed));
    atomic_fetch_add_explicit(&fault->fired_by_type[type], 1, memory_order_relaxed);
    return true;
}

static bool covers(const struct lnet_fault_spec *spec, const struct lnet_ni *ni,
                   const struct nid *peer, unsigned type)
{
    return (!spec->net_type || spec->net_type == ni->nid.type) &&
           (!spec->types || spec->types >> type & 1) && nid_pattern_allows(&spec->peer, peer) &&
           nid_pattern_allows(&spec->local, &ni->nid);
}

const struct lnet_fault *lnet_fault_at_step(struct lnet_worker *worker, const struct lnet_ni *ni,
                                            const struct nid *peer, unsigned step,
                                            enum lnet_fault_action action)
{
    struct lnet_fault *fault;

    assert(step <= ni->lnd->last_step && step <= LNET_FAULT_STEP_MAX);
    if (ni->lnd->check_step(step, action))
        return NULL;
    cds_list_for_each_entry(fault, &worker->node->faults, node) {
        if (fault->spec.action == action && covers(&fault->spec, ni, peer, step) &&
            fires(worker, fault, step))
            return fault;
    }
    return NULL;
}

static bool covers_portal(const struct lnet_fault_spec *spec, const struct lnet_header *header)
{
    uint32_t portal = lnet_header_is_request(header) ? lnet_request_portal(header) : LNET_PORTALS;

    return !spec->portals || (portal < LNET_PORTALS && spec->portals >> portal & 1);
}

static bool does(const struct lnet_fault_spec *spec, enum lnet_fault_action action)
{
    return spec->both_ways ? action == LNET_FAULT_DROP || action == LNET_FAULT_ERROR
                           : action == spec->action;
}

const struct lnet_fault *lnet_fault_at_message(const struct lnd_peer *lnd_peer,
                                               const struct lnet_header *header,
                                               enum lnet_fault_action action)
{
    struct lnet_worker *worker = lnd_peer->queue->owner;
    struct lnet_fault *fault;

    cds_list_for_each_entry(fault, &worker->node->faults, node) {
        const struct lnet_fault_spec *spec = &fault->spec;

        if (does(spec, action) && covers(spec, lnd_peer->queue->ni, &lnd_peer->nid, header->type) &&
            covers_portal(spec, header) && nid_pattern_allows(&spec->source, &header->source) &&
            nid_pattern_allows(&spec->destination, &header->destination) &&
            fires(worker, fault, header->type))
            return fault;
    }
    return NULL;
}
