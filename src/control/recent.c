#include "control/recent.h"

#include "lnet/peer/peer.h"
#include "lnet/peer/pinger.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_VERSION 1
#define ENTRIES_MAX 16384U
#define FILE_SIZE_MAX (4 << 20)

struct path {
    char text[PATH_MAX];
};

static struct path path_of(const struct recent_peers *recent, const char *suffix)
{
    struct path path;

    snprintf(path.text, sizeof path.text, "%s/peers.json%s", recent->directory, suffix);
    return path;
}

static void list_entries(const struct lnet_node *node, const struct lnet_peer_ni *peer_ni,
                         json_t *entries)
{
    const struct nid *nid = lnet_peer_ni_nid(peer_ni);

    for (unsigned i = 1; i < lnet_node_ni_count(node) && json_array_size(entries) < ENTRIES_MAX;
         i++) {
        if (peer_ni->linked >> i & 1 && !lnet_node_find_ni(node, nid))
            json_array_append_new(entries,
                                  json_pack("{s:s, s:s}", "interface", node->nis[i]->interface,
                                            "nid", nid_text(nid).text));
    }
}

static json_t *describe_links(const struct lnet_node *node)
{
    const struct lnet_peer *peer;
    const struct lnet_peer_ni *peer_ni;
    json_t *entries = json_array();

    cds_list_for_each_entry(peer, &node->peers->all, node) {
        cds_list_for_each_entry(peer_ni, &peer->nis, peer_node)
            list_entries(node, peer_ni, entries);
    }
    return json_pack("{s:i, s:o}", "version", FORMAT_VERSION, "peers", entries);
}

static bool write_whole(const char *path, const json_t *content)
{
    FILE *file = fopen(path, "we");

    if (!file)
        return false;
    bool written = json_dumpf(content, file, JSON_INDENT(1)) == 0 && fputc('\n', file) != EOF &&
                   fflush(file) == 0 && fsync(fileno(file)) == 0;
    return fclose(file) == 0 && written;
}

static void *replace_file(void *argument)
{
    struct recent_peers *recent = argument;
    struct path draft = path_of(recent, ".new");
    struct path path = path_of(recent, "");
    bool written = write_whole(draft.text, recent->content) && rename(draft.text, path.text) == 0;
    int cause = written ? 0 : errno;

    if (cause && cause != recent->write_error)
        log_warning("cannot write %s: %s", path.text, strerror(cause));
    if (!written)
        unlink(draft.text);
    recent->write_error = cause;
    json_decref(recent->content);
    atomic_store_explicit(&recent->writing, false, memory_order_relaxed); /* the join orders */
    return NULL;
}

static void join_writer(struct recent_peers *recent)
{
    if (recent->has_writer)
        pthread_join(recent->writer, NULL);
    recent->has_writer = false;
}

static void save(struct timer *timer)
{
    struct recent_peers *recent = CONTAINER_OF(timer, struct recent_peers, save);

    if (atomic_exchange_explicit(&recent->writing, true, memory_order_relaxed)) {
        worker_timer_ensure(&recent->node->control->loop, timer, SECOND);
        return;
    }
    join_writer(recent);
    recent->content = describe_links(recent->node);
    recent->has_writer = pthread_create(&recent->writer, NULL, replace_file, recent) == 0;
    if (!recent->has_writer)
        replace_file(recent);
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

static int load(struct lnet_node *node, const char *path, struct error *error)
{
    struct stat status;
    json_error_t json_error;

    if (stat(path, &status) != 0)
        return errno == ENOENT ? 0 : FAIL(error, -errno, "%m");
    if (!S_ISREG(status.st_mode) || status.st_size > FILE_SIZE_MAX)
        return FAIL(error, -EINVAL, "it is not a file of at most 4 MiB");
    json_t *content = json_load_file(path, 0, &json_error);
    if (!content)
        return FAIL(error, -EINVAL, "it is damaged: %s", json_error.text);
    int result = ping_all(node, content, error);
    json_decref(content);
    return result;
}

void recent_peers_open(struct recent_peers *recent, struct lnet_node *node, const char *directory)
{
    struct error error;

    *recent = (struct recent_peers){.node = node, .directory = directory, .save.run = save};
    struct path path = path_of(recent, "");

    mkdir(directory, 0700); /* if it matters that this fails, saving says so */
    if (load(node, path.text, &error))
        log_warning("ignored %s: %s", path.text, error.text);
    node->peers->connection_watcher = &recent->save;
}

void recent_peers_close(struct recent_peers *recent)
{
    if (!recent->node)
        return;
    join_writer(recent);
    if (list_is_member(&recent->save.node))
        save(&recent->save);
    join_writer(recent);
    worker_timer_cancel(&recent->save);
    recent->node->peers->connection_watcher = NULL;
    recent->node = NULL;
}
