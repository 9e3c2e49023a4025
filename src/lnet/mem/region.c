#include "lnet/mem/region.h"

#include "lnet/core/node.h"

#include <errno.h>
#include <stdlib.h>

void lnet_region_init(struct lnet_region *region, enum lnet_memory memory,
                      enum lnet_exposure exposure, void *data, size_t length)
{
    *region = (struct lnet_region){
        .whole = {region, data, length},
        .memory = memory,
        .exposure = exposure,
        .reader = nid_any,
    };
}

static int add_registration(const struct lnet_registration_request *request, struct error *error)
{
    struct lnet_ni *ni = request->ni;
    struct lnet_region *region = request->region;

    if (!region->registrations) {
        region->registrations = calloc(LNET_NIS_MAX, sizeof *region->registrations);
        if (!region->registrations)
            return FAIL(error, -ENOMEM, "out of memory for a region's registrations");
        list_join(&region->node, &ni->node->registrar.regions);
    }
    struct lnet_registration *registration = region->registrations[ni->index];
    int status = ni->lnd->register_region(ni, region, request->access, &registration, error);

    region->registrations[ni->index] = registration;
    return status;
}

static void register_region(struct task *task)
{
    struct lnet_registration_request *request =
        CONTAINER_OF(task, struct lnet_registration_request, task);
    struct lnet_registrar *registrar = &request->ni->node->registrar;
    struct error error;

    rcu_sleep_begin();
    request->status = add_registration(request, &error);
    rcu_sleep_end();
    if (request->status)
        log_limited(&registrar->log_limit, registrar->loop.now, "a transfer fails: %s", error.text);
    worker_post(request->worker, task, request->done);
}

void lnet_region_register(struct lnet_registration_request *request)
{
    assert(request->access == LNET_ACCESS_LOCAL || request->region->exposure != LNET_EXPOSE_NEVER);
    worker_post(&request->ni->node->registrar.loop, &request->task, register_region);
}

static void deregister(struct lnet_region *region, unsigned ni_index)
{
    struct lnet_registration *registration = region->registrations[ni_index];

    if (registration) {
        region->registrations[ni_index] = NULL;
        registration->ni->lnd->deregister_region(registration);
    }
}

static void deregister_everywhere(struct lnet_region *region)
{
    for (unsigned i = 0; i < LNET_NIS_MAX; i++)
        deregister(region, i);
    free(region->registrations);
    region->registrations = NULL;
    list_leave(&region->node);
}

static void report_removed(struct task *task)
{
    struct lnet_region *region = CONTAINER_OF(task, struct lnet_region, removal);

    region->removed(region);
}

static void remove_region(struct task *task)
{
    struct lnet_region *region = CONTAINER_OF(task, struct lnet_region, removal);

    rcu_sleep_begin();
    deregister_everywhere(region);
    rcu_sleep_end();
    worker_post(region->owner, task, report_removed);
}

void lnet_region_remove(struct lnet_node *node, struct worker *owner, struct lnet_region *region,
                        void (*removed)(struct lnet_region *))
{
    region->owner = owner;
    region->removed = removed;
    if (region->registrations)
        worker_post(&node->registrar.loop, &region->removal, remove_region);
    else
        removed(region);
}

void lnet_regions_deregister(struct lnet_ni *ni)
{
    struct lnet_region *region;

    rcu_sleep_begin();
    cds_list_for_each_entry(region, &ni->node->registrar.regions, node)
        deregister(region, ni->index);
    rcu_sleep_end();
}

int lnet_registrar_init(struct lnet_registrar *registrar, nanos now, struct error *error)
{
    CDS_INIT_LIST_HEAD(&registrar->regions);
    return worker_init(&registrar->loop, now, 0, error);
}

void lnet_registrar_destroy(struct lnet_registrar *registrar)
{
    while (registrar->regions.next && !cds_list_empty(&registrar->regions))
        deregister_everywhere(cds_list_first_entry(&registrar->regions, struct lnet_region, node));
    worker_destroy(&registrar->loop);
}
