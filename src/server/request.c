/* A client's requests, each checked on its worker and answered by one result. */
#include "server/control.h"
#include "server/session.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define RESULT_TEXT_MAX (EFALNET_PACKET_MAX - sizeof(struct efalnet_wire_notice))

/* What a check returns when the control thread must do the rest. */
#define FOR_CONTROL 1

static struct session *task_session(struct task *task)
{
    return CONTAINER_OF(task, struct session, request.task);
}

/* Takes over `text`, which may be NULL. */
static void set_result(struct request *request, int status, char *text)
{
    free(request->text);
    request->status = status;
    request->text = text;
    request->length = text ? strlen(text) : 0;
    if (request->descriptor >= 0)
        close(request->descriptor);
    request->descriptor = -1;
}

static void came_back(struct task *task)
{
    struct session *session = task_session(task);
    struct request *request = &session->request;

    if (request->region)
        session->regions[request->record.number] = request->region;
    if (request->rings)
        session_use_rings(session, request->rings);
    request->away = false;
    session_touch(session);
}

static void answer(struct control_call *call, int status, char *text)
{
    struct request *request = CONTAINER_OF(call, struct request, call);

    set_result(request, status, text);
    worker_post(session_worker(call->session), &request->task, came_back);
}

static void carry_out(struct task *task)
{
    struct request *request = CONTAINER_OF(task, struct request, task);
    const struct efalnet_wire_request *record = &request->record;
    struct lnet_node *node = session_node(task_session(task));
    struct error error;
    int status = 0;

    switch (record->type) {
    case EFALNET_REQUEST_REGION_ADD:
        status = session_map_region(node, request->descriptor, record->size, record->flags,
                                    &request->region, &error);
        break;
    case EFALNET_REQUEST_REGION_REMOVE:
        session_unmap_region(node, request->region);
        request->region = NULL;
        break;
    case EFALNET_REQUEST_RINGS:
        status = session_map_rings(request->descriptor, &request->rings, &error);
        break;
    default:
        request->call = (struct control_call){.node = node,
                                              .server = task_session(task)->server,
                                              .session = task_session(task),
                                              .by_administrator = true,
                                              .answer = answer};
        server_queue_call(request->call.server, request);
        return;
    }
    set_result(request, status, status ? strdup(error.text) : NULL);
    worker_post(session_worker(task_session(task)), task, came_back);
}

static int set_lazy(struct session *session, const struct efalnet_wire_request *record,
                    struct error *error)
{
    if (record->number == PING_PORTAL || record->number >= LNET_PORTALS)
        return FAIL(error, -EINVAL, "a client's portals are 1 to %u", LNET_PORTALS - 1);
    uint64_t bit = UINT64_C(1) << record->number;
    bool lazy = record->flags & EFALNET_LAZY_ON;

    if (lazy != ((session->lazy_portals & bit) != 0)) {
        session->lazy_portals ^= bit;
        lnet_portal_set_lazy(session_node(session), record->number, lazy);
    }
    return 0;
}

static int check_new_region(const struct session *session, uint32_t number, struct error *error)
{
    if (number >= EFALNET_REGIONS)
        return FAIL(error, -EINVAL, "regions are numbered below %u", EFALNET_REGIONS);
    if (session->regions[number])
        return FAIL(error, -EEXIST, "region %u exists already", number);
    return FOR_CONTROL;
}

static int detach_region(struct session *session, uint32_t number, struct error *error)
{
    if (number >= EFALNET_REGIONS || !session->regions[number])
        return FAIL(error, -EBADF, "there is no region %u", number);
    if (session->regions[number]->users)
        return FAIL(error, -EBUSY, "region %u is in use; wait for the final events", number);
    session->request.region = session->regions[number];
    session->regions[number] = NULL;
    return FOR_CONTROL;
}

static int keep_text(struct request *request, const uint8_t *text, size_t length,
                     struct error *error)
{
    request->text = malloc(length + 1);
    if (!request->text)
        return FAIL(error, -ENOMEM, "the daemon is out of memory");
    memcpy(request->text, text, length);
    request->length = length;
    return FOR_CONTROL;
}

static bool has_unknown_fields(const struct efalnet_wire_request *record, size_t text_length)
{
    if (text_length && record->type != EFALNET_REQUEST_CONTROL)
        return true;
    if (record->type == EFALNET_REQUEST_REGION_ADD)
        return false;
    return record->size ||
           record->flags & ~(record->type == EFALNET_REQUEST_LAZY ? EFALNET_LAZY_ON : 0);
}

static int check(struct session *session, const uint8_t *text, size_t length, struct error *error)
{
    const struct efalnet_wire_request *record = &session->request.record;

    if (record->type == EFALNET_REQUEST_HELLO && record->number != EFALNET_PROTOCOL_VERSION)
        return FAIL(error, -EPROTONOSUPPORT, "the daemon speaks version %u of the protocol, not %u",
                    EFALNET_PROTOCOL_VERSION, record->number);
    if (has_unknown_fields(record, length))
        return FAIL(error, -EINVAL,
                    "the request has flags, a size or bytes that its type does not take");
    switch (record->type) {
    case EFALNET_REQUEST_HELLO:
        session->greeted = true;
        return 0;
    case EFALNET_REQUEST_LAZY:
        return set_lazy(session, record, error);
    case EFALNET_REQUEST_REGION_ADD:
        return check_new_region(session, record->number, error);
    case EFALNET_REQUEST_REGION_REMOVE:
        return detach_region(session, record->number, error);
    case EFALNET_REQUEST_RINGS:
        if (session->rings || session->slots_in_use || session_has_backlog(session))
            return FAIL(error, -EBUSY, "rings are set up once, while no slot is in use");
        return FOR_CONTROL;
    default:
        return keep_text(&session->request, text, length, error);
    }
}

void session_take_request(struct session *session, const uint8_t *packet, size_t length,
                          int descriptor)
{
    struct request *request = &session->request;
    const size_t size = sizeof request->record;
    struct error error;

    *request = (struct request){.descriptor = descriptor};
    if (length < size) {
        set_result(request, 0, NULL);
        session_end(session, -EPROTO, "a request has %zu bytes, not %zu", length, size);
        return;
    }
    memcpy(&request->record, packet, size);
    request->pending = true;

    int status = check(session, packet + size, length - size, &error);
    request->away = status == FOR_CONTROL;
    if (request->away)
        worker_post(&session_node(session)->control->loop, &request->task, carry_out);
    else
        set_result(request, status, status ? strdup(error.text) : NULL);
}

void session_flush_result(struct session *session)
{
    struct request *request = &session->request;

    while (request->pending && !request->away && !session->socket_is_full) {
        size_t length = MIN(request->length - request->sent, RESULT_TEXT_MAX);
        bool more = request->sent + length < request->length;
        const struct efalnet_wire_notice result = {
            .type = EFALNET_NOTICE_RESULT,
            .flags = more ? EFALNET_MORE : 0,
            .status = request->status,
        };

        if (session_send(session, &result, sizeof result,
                         length ? request->text + request->sent : NULL, length) == -EAGAIN) {
            session->socket_is_full = true;
            return;
        }
        request->sent += length;
        request->pending = more;
    }
    if (!request->pending)
        set_result(request, 0, NULL);
}
