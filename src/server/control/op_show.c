/* `op show`: the clients' unfinished PUTs and GETs. */
#include "lnet/msg/operation.h"
#include "server/internal.h"

#include <inttypes.h>
#include <stdlib.h>

/* These bound the time for which the workers pause. */
#define ROWS_MAX 65536U
#define SLOTS_READ_MAX (4 * EFALNET_SLOTS)

struct row {
    struct session *session; /* only until `client` is set */
    json_t *client;
    const char *state;
    struct nid target;
    bool is_put;
    uint16_t resends;
    uint32_t portal;
    uint32_t length;
    uint64_t match_bits;
    nanos started_at;
    nanos state_began;
};

struct snapshot {
    struct control_list list;
    nanos taken_at;
    uint64_t omitted;
    struct row rows[];
};

static struct row describe_started(const struct lnet_operation *operation)
{
    const struct lnet_message *request = &operation->request;
    bool has_phase = request->phase != LNET_NO_PHASE;

    return (struct row){
        .state = has_phase ? lnet_phase_name(request->phase) : "path",
        .target = request->target,
        .is_put = request->header.type == LNET_PUT,
        .resends = request->resends,
        .portal = lnet_request_portal(&request->header),
        .length = request->header.type == LNET_PUT ? request->header.payload_length
                                                   : request->header.get.sink_length,
        .match_bits = request->header.match_bits,
        .started_at = request->started_at,
        .state_began = has_phase ? request->phase_began : request->started_at,
    };
}

static struct row describe_waiting(const struct waiting_transfer *transfer)
{
    struct row row = {
        .state = "waiting",
        .is_put = transfer->command.type == EFALNET_COMMAND_PUT,
        .portal = transfer->command.portal,
        .length = transfer->command.length,
        .match_bits = transfer->command.match_bits,
        .started_at = transfer->taken_at,
        .state_began = transfer->taken_at,
    };

    memcpy(&row.target, &transfer->command.nid, sizeof row.target);
    return row;
}

static void add_session(struct snapshot *snapshot, struct session *session, uint32_t *slots_left)
{
    uint32_t left = session->operations.used;

    for (uint32_t i = 0; left && *slots_left && snapshot->list.count < ROWS_MAX;
         i++, --*slots_left) {
        const struct slot *slot = &session->slots[i];

        assert(i < session->slots_touched);
        if (!slot->object || slot->kind == SLOT_ENTRY)
            continue;
        struct row *row = &snapshot->rows[snapshot->list.count++];

        *row = slot->kind == SLOT_WAITING ? describe_waiting(slot->object)
                                          : describe_started(slot->object);
        row->session = session;
        left--;
    }
    snapshot->omitted += left;
}

/* A request belongs to whichever worker holds it, so all of them pause. */
static void take_snapshot(struct snapshot *snapshot, const struct control_call *call)
{
    uint32_t slots_left = SLOTS_READ_MAX;
    struct session *session;

    call->server->step_paused_workers = true;
    lnet_node_pause(call->node);
    cds_list_for_each_entry(session, &call->server->sessions, node) {
        if (call->by_administrator || session->user == call->session->user)
            add_session(snapshot, session, &slots_left);
    }
    lnet_node_resume(call->node);
    snapshot->taken_at = call->node->control->loop.now;
}

/* The sessions may end before their rows are written. */
static void name_clients(struct snapshot *snapshot)
{
    for (struct row *row = snapshot->rows; row < snapshot->rows + snapshot->list.count; row++) {
        const struct identity *identity = &row->session->identity;

        if (row > snapshot->rows && row[-1].session == row->session)
            row->client = json_incref(row[-1].client);
        else
            row->client = json_pack("{s:i, s:I, s:s}", "pid", (int)identity->pid, "uid",
                                    (json_int_t)identity->uid, "program", identity->program);
    }
}

static int compare_age(const void *one, const void *other)
{
    nanos a = ((const struct row *)one)->started_at;
    nanos b = ((const struct row *)other)->started_at;

    return (a > b) - (a < b);
}

static json_t *show_row(struct control_list *list, size_t index)
{
    const struct snapshot *snapshot = CONTAINER_OF(list, struct snapshot, list);
    const struct row *row = &snapshot->rows[index];
    json_t *shown = json_copy(row->client);

    json_object_set_new(shown, "op", json_string(row->is_put ? "put" : "get"));
    json_object_set_new(shown, "target", json_nid(&row->target));
    json_set_count(shown, "portal", row->portal);
    json_object_set_new(shown, "match bits", json_sprintf("0x%" PRIx64, row->match_bits));
    json_set_count(shown, "length", row->length);
    json_object_set_new(shown, "state", json_string(row->state));
    json_object_set_new(shown, "in state",
                        json_seconds_since(row->state_began, snapshot->taken_at));
    json_object_set_new(shown, "age", json_seconds_since(row->started_at, snapshot->taken_at));
    json_set_count(shown, "resends", row->resends);
    return shown;
}

static void release(struct control_list *list)
{
    struct snapshot *snapshot = CONTAINER_OF(list, struct snapshot, list);

    for (size_t i = 0; i < list->count; i++)
        json_decref(snapshot->rows[i].client);
    free(snapshot);
}

int server_show_operations(struct control_call *call)
{
    int status = control_unpack(call, "{}");

    if (status)
        return status;
    struct snapshot *snapshot = malloc(sizeof *snapshot + ROWS_MAX * sizeof *snapshot->rows);

    if (!snapshot)
        return control_reply(call, NULL);
    *snapshot = (struct snapshot){.list = {.row = show_row, .release = release}};
    take_snapshot(snapshot, call);
    name_clients(snapshot);
    qsort(snapshot->rows, snapshot->list.count, sizeof *snapshot->rows, compare_age);
    return control_reply_list(
        call, json_pack("{s:[], s:I}", "op", "omitted", (json_int_t)snapshot->omitted), "op",
        &snapshot->list);
}
