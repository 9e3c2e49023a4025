#include "control/recent.h"

#include "lnet/peer/peer.h"
#include "lnet/peer/pinger.h"

#include <errno.h>

#define FORMAT_VERSION 1
#define ENTRIES_MAX 16384U
#define LOAD_WAIT SECOND

static void list_entries(const struct lnet_node *node, const struct lnet_peer_ni *peer_ni,
                         json_t *entries)
{
    const struct nid *nid = lnet_peer_ni_nid(peer_ni);

    for (unsigned i = 1; i < lnet_node_ni_count(node) && json_array_size(entries) < ENTRIES_MAX;
         i++) {
        const struct lnet_ni *ni = node->nis[i];

        if (peer_ni->lnd_peers >> ni->index & 1 && !lnet_node_find_ni(node, nid))
            json_array_append_new(entries, json_pack("{s:s, s:s}", "interface", ni->interface,
                                                     "nid", nid_text(nid).text));
    }
}

static json_t *describe_endpoints(const struct lnet_node *node)
{
    json_t *endpoints = json_object();

    for (unsigned i = 1; i < lnet_node_ni_count(node); i++)
        if (node->nis[i]->endpoint)
            json_object_set_new(endpoints, node->nis[i]->interface,
                                json_integer(node->nis[i]->endpoint));
    return endpoints;
}

static json_t *describe_state(const struct lnet_node *node)
{
    const struct lnet_peer *peer;
    const struct lnet_peer_ni *peer_ni;
    json_t *entries = json_array();

    cds_list_for_each_entry(peer, &node->peers->all, node) {
        cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
            list_entries(node, peer_ni, entries);
    }
    return json_pack("{s:i, s:o, s:o}", "version", FORMAT_VERSION, "peers", entries, "endpoints",
                     describe_endpoints(node));
}

static void save(struct timer *timer)
{
    struct recent_peers *recent = CONTAINER_OF(timer, struct recent_peers, save);

    state_file_replace(recent->file, describe_state(recent->node));
}

static void ping_ended(struct lnet_node *node, const struct lnet_query *query, int status,
                       const struct ping *ping)
{
    if (status == 0)
        lnet_discovery_take_answer(node, &query->target, ping);
}

/* By name, since a large NID of ours can change. */
static const struct lnet_ni *find_interface(const struct lnet_node *node, const char *name,
                                            const struct nid *peer)
{
    for (unsigned i = 1; i < lnet_node_ni_count(node); i++) {
        if (strcmp(node->nis[i]->interface, name) == 0 && lnet_ni_reaches(node->nis[i], peer))
            return node->nis[i];
    }
    return NULL;
}

static bool read_entry(const struct lnet_node *node, json_t *entry, struct lnet_query *query)
{
    const char *interface;
    const char *nid;

    *query = (struct lnet_query){.done = ping_ended};
    if (json_unpack(entry, "{s:s, s:s}", "interface", &interface, "nid", &nid) ||
        nid_parse(nid, &query->target))
        return false;
    query->source = find_interface(node, interface, &query->target);
    return true;
}

static int ping_all(struct lnet_node *node, json_t *content, struct error *error)
{
    struct lnet_query query;
    json_t *entries = json_object_get(content, "peers");
    json_t *entry;
    size_t i;

    if (json_integer_value(json_object_get(content, "version")) != FORMAT_VERSION)
        return FAIL(error, -EINVAL, "its version is not %d", FORMAT_VERSION);
    if (!json_is_array(entries) || json_array_size(entries) > ENTRIES_MAX)
        return FAIL(error, -EINVAL, "'peers' is not a list of at most %u", ENTRIES_MAX);
    json_array_foreach(entries, i, entry) {
        if (!read_entry(node, entry, &query))
            return FAIL(error, -EINVAL, "peer %zu is not an interface with a NID", i + 1);
    }
    json_array_foreach(entries, i, entry) {
        if (read_entry(node, entry, &query) && query.source)
            lnet_pinger_ask(node, &query);
    }
    return 0;
}

static void load(struct recent_peers *recent, nanos timeout)
{
    struct error error;
    int status = state_file_take(recent->file, timeout, &recent->content, &error);

    if (status == -EINPROGRESS)
        worker_timer_ensure(&recent->node->control->loop, &recent->load, LOAD_WAIT);
    else if (status)
        log_warning("ignored %s: %s", state_file_path(recent->file), error.text);
}

json_t *recent_peers_endpoints(const struct recent_peers *recent)
{
    return json_object_get(recent->content, "endpoints");
}

void recent_peers_ping(struct recent_peers *recent)
{
    struct error error;

    if (recent->content && ping_all(recent->node, recent->content, &error))
        log_warning("ignored %s: %s", state_file_path(recent->file), error.text);
    json_decref(recent->content);
    recent->content = NULL;
}

static void load_later(struct timer *timer)
{
    struct recent_peers *recent = CONTAINER_OF(timer, struct recent_peers, load);

    load(recent, 0);
    recent_peers_ping(recent);
}

void recent_peers_open(struct recent_peers *recent, struct lnet_node *node,
                       struct state_directory directory)
{
    struct state_file *file = state_file_open(directory, "peers.json");

    if (!file) {
        log_warning("no state is kept in %s: out of memory or threads", directory.path);
        return;
    }
    *recent =
        (struct recent_peers){.node = node, .file = file, .load.run = load_later, .save.run = save};
    load(recent, LOAD_WAIT);
    if (list_is_member(&recent->load.node))
        log_warning("%s is slow to read; its peers will be pinged later", state_file_path(file));
    node->peers->connection_watcher = &recent->save;
}

void recent_peers_stop(struct recent_peers *recent)
{
    if (!recent->node)
        return;
    if (list_is_member(&recent->save.node))
        save(&recent->save);
    worker_timer_cancel(&recent->load);
    worker_timer_cancel(&recent->save);
    recent->node->peers->connection_watcher = NULL;
    recent->node = NULL;
}

void recent_peers_close(struct recent_peers *recent)
{
    json_decref(recent->content);
    state_file_close(recent->file);
    recent->file = NULL;
}
