/* Which paths a benchmark has taken, from the daemon's counters before and after it. */
#include "bench/bench.h"

static int ask_for_selection(struct session *session, json_t **selection)
{
    json_t *tree;
    int status = session_control(
        session,
        json_pack("{s:s, s:s}", "command", "peer path", "nid", session->arguments.words[0]), &tree);

    if (!status) {
        *selection = json_incref(json_object_get(tree, "path"));
        json_decref(tree);
    }
    return status;
}

int bench_discover(struct session *session, json_t **selection)
{
    int status = session_control(
        session,
        json_pack("{s:s, s:s}", "command", "discover", "nids", session->arguments.words[0]), NULL);

    return status ? status : ask_for_selection(session, selection);
}

int bench_take_counters(struct session *session, json_t **lnd_peers)
{
    json_t *tree;
    int status = session_ask(session, "traffic show", &tree);

    if (status)
        return status;
    *lnd_peers = index_lnd_peers(json_object_get(tree, "traffic"));
    json_decref(tree);
    return EXIT_SUCCESS;
}

static bool have_same(const json_t *a, const char *a_key, const json_t *b, const char *b_key)
{
    return json_equal(json_object_get(a, a_key), json_object_get(b, b_key));
}

static bool is_to_gateway(json_t *lnd_peers, const json_t *lnd_peer, const json_t *candidate)
{
    const char *key;
    const json_t *other;

    json_object_foreach(lnd_peers, key, other) {
        if (have_same(other, "peer nid", candidate, "gateway"))
            return have_same(other, "primary nid", lnd_peer, "primary nid");
    }
    return false;
}

/* The path of the selection that starts with the LND peer, or NULL. */
static const json_t *find_candidate(const json_t *candidates, json_t *lnd_peers,
                                    const json_t *lnd_peer)
{
    const json_t *candidate;
    size_t index;

    json_array_foreach(candidates, index, candidate) {
        if (have_same(candidate, "local nid", lnd_peer, "local nid") &&
            (json_object_get(candidate, "gateway")
                 ? is_to_gateway(lnd_peers, lnd_peer, candidate)
                 : have_same(candidate, "peer nid", lnd_peer, "peer nid")))
            return candidate;
    }
    return NULL;
}

static void say_slower_network(const struct session *session, const json_t *selection,
                               const json_t *used)
{
    const json_t *best = json_array_get(json_object_get(selection, "taken"), 0);
    const char *nid = session->arguments.words[0];

    if (session->arguments.given & WITH(MULTI_RAIL) || json_object_get(used, "gateway") ||
        json_is_true(json_object_get(best, "fallback")) || !best)
        complain("traffic fell back to %s, so this is not the speed of the faster network; see "
                 "'efalnetctl peer path %s'",
                 text_in(used, "local nid"), nid);
    else
        complain("this measured only the network of %s; programs reach that node at %s, so name "
                 "that NID or give --multi-rail",
                 nid, text_in(best, "peer nid"));
}

static void add_paths(const struct session *session, json_t *report, const json_t *selection,
                      const json_t *before, json_t *after)
{
    json_t *candidates = json_copy(json_object_get(selection, "taken"));
    json_t *paths = json_array();
    const json_t *slower = NULL;
    const char *key;
    const json_t *lnd_peer;

    json_array_extend(candidates, json_object_get(selection, "rejected"));
    json_object_foreach(after, key, lnd_peer) {
        json_int_t sent =
            integer_in(lnd_peer, "sent") - integer_in(json_object_get(before, key), "sent");
        const json_t *candidate = sent > 0 ? find_candidate(candidates, after, lnd_peer) : NULL;

        /* The daemon's own pings, which test the other paths, are too few to count. */
        if (!candidate || sent * 100 < integer_in(report, "messages"))
            continue;
        json_array_append_new(paths, json_pack("{s:s, s:s, s:I}", "local nid",
                                               text_in(lnd_peer, "local nid"), "peer nid",
                                               text_in(lnd_peer, "peer nid"), "sent", sent));
        if (json_is_true(json_object_get(candidate, "fallback")))
            slower = candidate;
    }
    json_object_set_new(report, "paths", paths);
    if (slower)
        say_slower_network(session, selection, slower);
    json_decref(candidates);
}

int bench_add_paths(struct session *session, const json_t *before, json_t *report)
{
    json_t *selection = NULL;
    json_t *after = NULL;
    int status = bench_take_counters(session, &after);

    if (!status)
        status = ask_for_selection(session, &selection);
    if (!status)
        add_paths(session, report, selection, before, after);
    json_decref(selection);
    json_decref(after);
    return status;
}
