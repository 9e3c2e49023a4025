/*
 * The control calls that wait for the control thread. It runs one step of one call in each loop
 * iteration, so that calls do not delay handshakes, and it takes the users in turn.
 */
#include "server/internal.h"

#include <errno.h>

/* A snapshot of a large node cannot be split. After such a step, its user waits longer. */
#define LONG_STEP (20 * MILLISECOND)
#define DELAY_FACTOR 3

/* A step that pauses the workers stops all traffic, so its user waits however short it is. */
#define PAUSE_DELAY_MIN (100 * MILLISECOND)
#define PAUSE_DELAY_FACTOR 20

static void run_step(struct flush *flush);

static void schedule(struct server *server, struct user *user)
{
    if (!cds_list_empty(&user->calls) && !list_is_member(&user->call_delay.node))
        list_join(&user->caller_node, &server->callers);
    server->run_step.run = run_step;
    if (!cds_list_empty(&server->callers) && !server->last_caller)
        worker_flush_soon(&server->node->control->loop, &server->run_step);
}

static void end_delay(struct timer *timer)
{
    struct user *user = CONTAINER_OF(timer, struct user, call_delay);
    struct cds_list_head *first = user->calls.next;

    if (!cds_list_empty(&user->calls))
        schedule(CONTAINER_OF(first, struct request, queue_node)->call.server, user);
}

static nanos delay_after(nanos step, bool paused_workers)
{
    if (paused_workers)
        return MAX(PAUSE_DELAY_MIN, PAUSE_DELAY_FACTOR * MIN(step, SECOND));
    return step > LONG_STEP ? DELAY_FACTOR * MIN(step, SECOND) : 0;
}

/* In the next loop iteration. The user is still there, since its session ends by later tasks. */
static void step_ended(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, step_ended);
    struct worker *control = &server->node->control->loop;
    struct user *user = server->last_caller;
    nanos delay = delay_after(control->now - server->step_began, server->step_paused_workers);

    server->last_caller = NULL;
    if (server->step_is_charged && delay && server->listener.fd >= 0) {
        user->call_delay.run = end_delay;
        worker_timer_ensure(control, &user->call_delay, delay);
    }
    list_leave(&user->caller_node);
    schedule(server, user);
}

/* Returns whether the call has more steps. */
static bool step_request(struct server *server, struct request *request)
{
    struct control_call *call = &request->call;

    if (call->list)
        return control_continue(call);
    if (call->by_administrator ||
        !user_check_replies(call->session->user, &server->policy.limits, &call->error))
        return control_run(call, &server->extra_commands, request->text, request->length);
    control_finish(call, -EDQUOT);
    return false;
}

static void run_step(struct flush *flush)
{
    struct server *server = CONTAINER_OF(flush, struct server, run_step);
    struct worker *control = &server->node->control->loop;
    struct user *user = CONTAINER_OF(list_pop(&server->callers), struct user, caller_node);
    struct request *request = CONTAINER_OF(list_pop(&user->calls), struct request, queue_node);
    bool by_administrator = session_is_administrator(request->call.session);

    server->last_caller = user;
    server->step_began = control->now;
    server->step_is_charged = !by_administrator;
    server->step_paused_workers = false;
    worker_post(control, &server->step_ended, step_ended);
    request->call.by_administrator = by_administrator;
    if (!step_request(server, request))
        return;
    /* An ordinary user's calls run one after another, so that it has one reply in the making. */
    if (by_administrator)
        cds_list_add_tail(&request->queue_node, &user->calls);
    else
        cds_list_add(&request->queue_node, &user->calls);
}

void server_queue_call(struct server *server, struct request *request)
{
    struct user *user = request->call.session->user;

    cds_list_add_tail(&request->queue_node, &user->calls);
    schedule(server, user);
}

void server_end_call_delays(struct server *server)
{
    struct user *user;

    cds_list_for_each_entry(user, &server->users, node) {
        worker_timer_cancel(&user->call_delay);
        schedule(server, user);
    }
}
