/* `client show`. */
#include "server/internal.h"

#include <stdlib.h>

/* What only a session's worker may read. */
struct row {
    struct session *session;
    uint64_t portals;
    uint64_t lazy_portals;
    uint32_t entries;
    uint32_t operations;
};

struct snapshot {
    struct row *rows;
    size_t count;
    const struct lnet_worker *worker;
};

static void fill_rows(void *argument)
{
    const struct snapshot *snapshot = argument;

    for (struct row *row = snapshot->rows; row < snapshot->rows + snapshot->count; row++) {
        const struct session *session = row->session;

        if (session->client.home != snapshot->worker)
            continue;
        for (unsigned portal = 0; portal < LNET_PORTALS; portal++)
            row->portals |= (uint64_t)(session->portal_entries[portal] > 0) << portal;
        row->lazy_portals = session->lazy_portals;
        row->entries = session->entries.used;
        row->operations = session->operations.used;
    }
}

static json_t *show_portals(uint64_t portals)
{
    json_t *list = json_array();

    for (; portals; portals &= portals - 1)
        json_array_append_new(list, json_integer(__builtin_ctzll(portals)));
    return list;
}

static json_t *show_row(const struct row *row)
{
    const struct session *session = row->session;
    json_t *shown = json_object();

    json_set_count(shown, "pid", (uint64_t)session->identity.pid);
    json_set_count(shown, "uid", session->identity.uid);
    json_object_set_new(shown, "program", json_string(session->identity.program));
    json_object_set_new(shown, "administrator", json_boolean(session_is_administrator(session)));
    json_set_count(shown, "worker", session->client.home->index);
    json_object_set_new(shown, "portals", show_portals(row->portals));
    json_object_set_new(shown, "lazy portals", show_portals(row->lazy_portals));
    json_set_count(shown, "entries", row->entries);
    json_set_count(shown, "operations", row->operations);
    json_set_count(shown, "regions", session->region_count);
    json_set_count(shown, "memory", session->memory);
    return shown;
}

static int show_clients(struct control_call *call)
{
    struct snapshot snapshot = {0};
    struct session *session;
    int status = control_unpack(call, "{}");

    if (status)
        return status;
    snapshot.rows = calloc(call->server->session_count, sizeof *snapshot.rows);
    if (!snapshot.rows)
        return control_reply(call, NULL);
    cds_list_for_each_entry(session, &call->server->sessions, node) {
        if (call->by_administrator || session->user == call->session->user)
            snapshot.rows[snapshot.count++].session = session;
    }
    for (unsigned i = 0; i < call->node->settings.workers; i++) {
        snapshot.worker = &call->node->workers[i];
        worker_call(&call->node->workers[i].loop, fill_rows, &snapshot);
    }
    json_t *clients = json_array();

    for (size_t i = 0; i < snapshot.count; i++)
        json_array_append_new(clients, show_row(&snapshot.rows[i]));
    free(snapshot.rows);
    return control_reply(call, json_pack("{s:o}", "client", clients));
}

const struct control_command client_commands[] = {
    {"client show", show_clients, .for_anyone = true},
    {"op show", server_show_operations, .for_anyone = true},
    {0},
};
