/* `process show`: what `efalnetctl doctor` asks of the daemon's process. */
#include "base/memlock.h"
#include "control/commands.h"
#include "control/running.h"
#include "server/control.h"

#include <sched.h>
#include <unistd.h>

static json_t *cpus_of(const struct worker *worker)
{
    json_t *cpus = json_array();
    cpu_set_t allowed;

    if (!worker->has_thread || pthread_getaffinity_np(worker->thread, sizeof allowed, &allowed))
        return cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed))
            json_array_append_new(cpus, json_integer(cpu));
    }
    return cpus;
}

static json_t *show_placement(const struct lnet_ni *ni)
{
    json_t *workers = json_array();

    for (unsigned i = 0; i < ni->queue_count; i++)
        json_array_append_new(workers, cpus_of(ni->queues[i]->worker));
    return json_pack("{s:o, s:s, s:b, s:i, s:o}", "nid", json_nid(&ni->nid), "interface",
                     ni->interface, "up", lnet_ni_is_up(ni), "numa node", ni->numa_node, "cpus",
                     workers);
}

static int process_show(struct control_call *call)
{
    const struct running *running = call->context;
    int status = control_unpack(call, "{}");

    if (status)
        return status;
    json_t *interfaces = json_array();

    for (unsigned i = 1; i < lnet_node_ni_count(call->node); i++)
        json_array_append_new(interfaces, show_placement(call->node->nis[i]));
    return control_reply(call,
                         json_pack("{s:{s:i, s:I, s:I, s:b, s:o}}", "process", "pid", getpid(),
                                   "memlock", (json_int_t)memlock_limit(), "pinned",
                                   (json_int_t)memlock_pinned(), "interfaces configured",
                                   !running->config.nis_were_found, "interfaces", interfaces));
}

const struct control_command process_commands[] = {
    {"process show", process_show, .for_anyone = true},
    {0},
};
