/* The control calls that wait for the control thread. */
#include "server/internal.h"

#include <errno.h>

static void next_call(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, next_call);

    server->next_call_is_posted = false;
    worker_flush_soon(&server->node->control->loop, &server->run_call);
}

static void run_request(struct server *server, struct request *request)
{
    struct control_call *call = &request->call;

    call->by_administrator = session_is_administrator(call->session);
    if (!call->by_administrator &&
        user_check_replies(call->session->user, &server->policy.limits, &call->error))
        control_finish(call, -EDQUOT);
    else
        control_run(call, &server->extra_commands, request->text, request->length);
}

/* One call per loop iteration, so that a flood of calls does not delay handshakes. */
static void run_call(struct flush *flush)
{
    struct server *server = CONTAINER_OF(flush, struct server, run_call);
    struct cds_list_head *node = list_pop(&server->calls);

    if (node)
        run_request(server, CONTAINER_OF(node, struct request, queue_node));
    if (!cds_list_empty(&server->calls) && !server->next_call_is_posted) {
        server->next_call_is_posted = true;
        worker_post(&server->node->control->loop, &server->next_call, next_call);
    }
}

void server_queue_call(struct server *server, struct request *request)
{
    server->run_call.run = run_call;
    cds_list_add_tail(&request->queue_node, &server->calls);
    worker_flush_soon(&server->node->control->loop, &server->run_call);
}
