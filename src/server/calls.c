/* The control calls that wait for the control thread. */
#include "server/internal.h"

static void next_call(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, next_call);

    server->next_call_is_posted = false;
    worker_flush_soon(&server->node->control->loop, &server->run_call);
}

/* One in a turn, so that a flood of them does not hold up handshakes. */
static void run_call(struct flush *flush)
{
    struct server *server = CONTAINER_OF(flush, struct server, run_call);
    struct cds_list_head *node = list_pop(&server->calls);

    if (node) {
        struct request *request = CONTAINER_OF(node, struct request, queue_node);

        request->call.by_administrator = session_is_administrator(request->call.session);
        control_run(&request->call, &server->extra_commands, request->text, request->length);
    }
    if (!cds_list_empty(&server->calls) && !server->next_call_is_posted) {
        server->next_call_is_posted = true;
        worker_post(&server->node->control->loop, &server->next_call, next_call);
    }
}

void server_queue_call(struct server *server, struct request *request)
{
    cds_list_add_tail(&request->queue_node, &server->calls);
    worker_flush_soon(&server->node->control->loop, &server->run_call);
}

void server_init_calls(struct server *server)
{
    CDS_INIT_LIST_HEAD(&server->calls);
    server->run_call.run = run_call;
}
