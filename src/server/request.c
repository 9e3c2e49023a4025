/* A client's requests, each checked on its worker and answered by one result. */
#include "server/control.h"
#include "server/session.h"

#include <errno.h>
#include <stdlib.h>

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
}

static void finish_on_worker(struct task *task)
{
    struct session *session = task_session(task);
    struct request *request = &session->request;

    assert(request->pending && request->on_control_thread);
    if (request->region)
        session->regions[request->record.number] = request->region;
    if (request->rings) {
        session->has_overflow = request->record.flags & EFALNET_RINGS_OVERFLOW;
        session->wants_stopping = request->record.flags & EFALNET_RINGS_STOPPING;
        session_use_rings(session, request->rings);
    }
    if (request->exceeds_close_limit)
        session_end(session, -EDQUOT, "its user sends descriptors faster than they close");
    request->on_control_thread = false;
    session_flush_soon(session);
}

static void return_to_worker(struct session *session)
{
    worker_post(session_worker(session), &session->request.task, finish_on_worker);
}

static void answer(struct control_call *call, int status, char *text)
{
    struct request *request = CONTAINER_OF(call, struct request, call);

    set_result(request, status, text);
    /* Short results are bounded by the limit on connections. */
    request->charged = request->length > RESULT_TEXT_MAX ? request->length : 0;
    atomic_fetch_add_explicit(&call->session->user->unread, request->charged, memory_order_relaxed);
    return_to_worker(call->session);
}

/* A request that has failed its check comes here only to have its descriptor closed. */
static void run_on_control_thread(struct task *task)
{
    struct session *session = task_session(task);
    struct request *request = &session->request;
    struct error error;

    if (request->record.type == EFALNET_REQUEST_CONTROL) {
        request->call = (struct control_call){.node = session_node(session),
                                              .server = session->server,
                                              .session = session,
                                              .answer = answer};
        server_queue_call(session->server, request);
        return;
    }
    if (request->region) { /* it is to be removed, and that request takes no descriptor */
        struct session_region *region = request->region;

        request->region = NULL;
        session_unmap_region(region, return_to_worker);
        return;
    }
    int status = 0;

    if (request->status == 0)
        status = request->record.type == EFALNET_REQUEST_REGION_ADD
                     ? session_map_region(session, &error)
                     : session_map_rings(request, &error);
    if (request->status == 0)
        set_result(request, status, status ? strdup(error.text) : NULL);
    if (request->descriptor >= 0)
        request->exceeds_close_limit = !session_close_descriptor(session, request->descriptor);
    return_to_worker(session);
}

static int set_lazy(struct session *session, const struct efalnet_wire_request *record,
                    struct error *error)
{
    if (record->number == PING_PORTAL || record->number >= LNET_PORTALS)
        return FAIL(error, -EINVAL, "a client's portals are 1 to %u", LNET_PORTALS - 1);
    uint64_t bit = UINT64_C(1) << record->number;
    bool lazy = record->flags & EFALNET_LAZY_ON;
    int status = lazy ? session_own_portal(session, record->number) : 0;

    if (status == -EPERM)
        return FAIL(error, status,
                    "portal %u is Lustre's, and needs an administrator or 'lustre_group'; "
                    "use one from 34 to 49",
                    record->number);
    if (status)
        return FAIL(error, status,
                    "portal %u belongs to another user, or is in 'reserved_portals'; use another",
                    record->number);
    if (lazy != ((session->lazy_portals & bit) != 0)) {
        session->lazy_portals ^= bit;
        if (lazy)
            lnet_portal_set_lazy(session_node(session), record->number, true);
        else
            lnet_client_leave_portal(&session->client, record->number);
    }
    return 0;
}

static int detach_region(struct session *session, uint32_t number, struct error *error)
{
    if (number >= EFALNET_REGIONS || !session->regions[number])
        return FAIL(error, -EBADF, "there is no region %u", number);
    if (session->regions[number]->users)
        return FAIL(error, -EBUSY, "region %u is in use; wait for the final events", number);
    if (atomic_load_explicit(&session->regions[number]->refs, memory_order_relaxed))
        return FAIL(error, -EBUSY, "region %u is in use by a control command; stop that", number);
    session->request.region = session->regions[number];
    session->regions[number] = NULL;
    return FOR_CONTROL;
}

static int keep_text(struct session *session, const uint8_t *text, size_t length,
                     struct error *error)
{
    struct request *request = &session->request;

    if (request->incomplete && !session_is_administrator(session))
        return FAIL(error, -EMSGSIZE, "a control request of over %zu bytes needs an administrator",
                    EFALNET_PACKET_MAX - sizeof request->record);
    if (length > EFALNET_CONTROL_MAX - request->length)
        return FAIL(error, -EMSGSIZE, "a control request has at most %u bytes",
                    EFALNET_CONTROL_MAX);
    if (request->length + length >= request->capacity) {
        size_t capacity = 2 * request->length + length + 1;
        char *longer = realloc(request->text, capacity);

        if (!longer)
            return FAIL(error, -ENOMEM, "the daemon is out of memory");
        request->text = longer;
        request->capacity = capacity;
    }
    memcpy(request->text + request->length, text, length);
    request->length += length;
    request->text[request->length] = 0;
    return FOR_CONTROL;
}

static bool has_unknown_fields(const struct efalnet_wire_request *record, size_t text_length)
{
    switch (record->type) {
    case EFALNET_REQUEST_CONTROL:
        return record->number || record->size || record->flags & ~EFALNET_MORE;
    case EFALNET_REQUEST_REGION_ADD:
        return text_length && !(record->flags & EFALNET_REGION_DMABUF);
    case EFALNET_REQUEST_LAZY:
        return text_length || record->size || record->flags & ~EFALNET_LAZY_ON;
    case EFALNET_REQUEST_RINGS:
        return text_length || record->number || record->size ||
               record->flags & ~(EFALNET_RINGS_OVERFLOW | EFALNET_RINGS_STOPPING);
    default:
        return text_length || record->size || record->flags;
    }
}

static int check(struct session *session, const uint8_t *text, size_t length, struct error *error)
{
    const struct efalnet_wire_request *record = &session->request.record;

    if (record->type == EFALNET_REQUEST_HELLO && record->number != EFALNET_PROTOCOL_VERSION)
        return FAIL(error, -EPROTONOSUPPORT, "the daemon speaks version %u of the protocol, not %u",
                    EFALNET_PROTOCOL_VERSION, record->number);
    if (has_unknown_fields(record, length))
        return FAIL(error, -EINVAL,
                    "the request has a field, a flag or bytes that its type does not take");
    switch (record->type) {
    case EFALNET_REQUEST_HELLO:
        session->has_hello = true;
        return 0;
    case EFALNET_REQUEST_LAZY:
        return set_lazy(session, record, error);
    case EFALNET_REQUEST_REGION_ADD:
        return length ? keep_text(session, text, length, error) : FOR_CONTROL;
    case EFALNET_REQUEST_REGION_REMOVE:
        return detach_region(session, record->number, error);
    case EFALNET_REQUEST_RINGS:
        if (session->rings || session_has_slots(session) || session_has_backlog(session))
            return FAIL(error, -EBUSY, "rings are set up once, while no slot is in use");
        return FOR_CONTROL;
    default:
        return keep_text(session, text, length, error);
    }
}

void session_take_request(struct session *session, const uint8_t *packet, size_t length,
                          int descriptor)
{
    struct request *request = &session->request;
    const size_t size = sizeof request->record;
    struct error error;

    assert(!request->pending);
    if (!request->incomplete)
        *request = (struct request){.descriptor = descriptor};
    memcpy(&request->record, packet, size);
    request->incomplete =
        request->record.type == EFALNET_REQUEST_CONTROL && request->record.flags & EFALNET_MORE;

    /* After a part has failed, the rest is discarded. */
    int status = request->status ? 0 : check(session, packet + size, length - size, &error);

    if (status < 0)
        set_result(request, status, strdup(error.text));
    if (request->incomplete)
        return;
    request->pending = true;
    request->on_control_thread = status == FOR_CONTROL || descriptor >= 0;
    if (request->on_control_thread)
        worker_post(&session_node(session)->control->loop, &request->task, run_on_control_thread);
}

void session_drop_result(struct session *session)
{
    struct request *request = &session->request;

    atomic_fetch_sub_explicit(&session->user->unread, request->charged, memory_order_relaxed);
    request->charged = 0;
    set_result(request, 0, NULL);
}

void session_flush_result(struct session *session)
{
    struct request *request = &session->request;

    while (request->pending && !request->on_control_thread && !session->socket_is_full) {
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
        session_drop_result(session);
}
