/* Peers that are killed and come back, and the file of recent peers. */
#include "network.h"

#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

TestSuite(restart, .fini = daemons_stop);
TestSuite(state, .fini = daemons_stop);

static void kill_and_reach(const char *const *near, const char *const *far)
{
    struct daemon *a = node_start((struct node){near, .settings = "tcp_fallback: false"});
    struct daemon *b = node_start((struct node){.interfaces = far});
    const char *nid = node_nid(b, 0);

    flow_run((struct flow_options){a, b, nid, .count = 2});
    for (unsigned round = 0; round < 4; round++) {
        daemon_kill(b);
        if (round & 1) /* a message fails meanwhile */
            cr_assert_eq(flow_finish(flow_open((struct flow_options){a, NULL, nid, .count = 1,
                                                                     .timeout_ms = 200}))
                             ->failed,
                         1);
        daemon_restart(b);
        cr_assert_str_eq(node_nid(b, 0), nid);
        if (round & 2) /* the one that restarted speaks first */
            flow_run((struct flow_options){b, a, .count = 2});
        cr_assert_eq(tally_of(flow_run((struct flow_options){a, b, nid, .count = 2})->targets, nid),
                     2);
    }
}

Test(restart, the_next_message_arrives_over_tcp)
{
    kill_and_reach(WORDS(tcp_at(1)), WORDS(tcp_at(2)));
}

Test(restart, the_next_message_arrives_at_a_large_nid_which_stays_the_same)
{
    kill_and_reach(WORDS(efa_at(1)), WORDS(efa_at(2)));
}

Test(restart, the_next_message_arrives_at_a_small_nid)
{
    kill_and_reach(WORDS(efa_at(1), tcp_at(1)), WORDS(efa_at(2), tcp_at(2)));
}

static struct daemon *prepare_with_state(const char *const *interfaces, const struct space *space)
{
    const char *settings = text_of("state_directory: %s", scratch_path("state"));

    mkdir(scratch_path("state"), 0700);
    return node_prepare((struct node){interfaces, settings, .space = space});
}

static json_t *saved_state(void)
{
    const char *path = scratch_path("state/peers.json");

    return json_parse(access(path, F_OK) == 0 ? file_read(path, NULL) : "{\"peers\": []}");
}

static const char *epoch_on(const struct daemon *node, const char *key, const char *net)
{
    json_t *connections = json_at(daemon_show(node, "conn show"), "conn");
    json_t *connection;
    size_t i;

    json_array_foreach(connections, i, connection) {
        if (strstr(text_at(connection, "peer nid"), net))
            return text_at(connection, key);
    }
    return key;
}

static bool knows_epoch(const struct daemon *peer, const struct daemon *node, const char *net)
{
    return strcmp(epoch_on(peer, "peer epoch", net), epoch_on(node, "local epoch", net)) == 0;
}

Test(state, a_node_that_was_killed_connects_to_its_peers_unasked)
{
    struct daemon *a = node_start((struct node){.interfaces = WORDS(tcp_at(1), efa_at(1))});
    struct daemon *b = prepare_with_state(WORDS(tcp_at(2), efa_at(2)), NULL);

    daemon_restart(b);
    flow_run((struct flow_options){a, b, .count = 2});
    UNTIL(json_array_size(json_at(saved_state(), "peers")) == 2);
    daemon_kill(b);
    daemon_restart(b);
    UNTIL(knows_epoch(a, b, "@efa") && knows_epoch(a, b, "@tcp"));
    ASSERT_CONTAINS(daemon_log(a), text_of("%s has restarted", node_nid(b, 1)));
}

Test(state, peers_stay_with_their_interface_when_an_earlier_one_is_deleted)
{
    struct daemon *a = node_start((struct node){.interfaces = WORDS(efa_at(1))});
    struct daemon *b = prepare_with_state(WORDS(efa_at(3), efa_at(2)), NULL);

    daemon_restart(b);
    daemon_ask(b, "net del", text_of(", \"net type\": \"efa\", \"nid\": \"%s\"", node_nid(b, 0)));
    flow_run((struct flow_options){b, a, .count = 2});
    daemon_stop(b);
    cr_assert_str_eq(text_at(saved_state(), "peers/0/interface"),
                     text_of("soft:%s", loopback_address(2)));
}

Test(state, the_file_is_versioned_and_only_ever_replaced_whole)
{
    struct daemon *a = prepare_with_state(WORDS(tcp_at(1)), NULL);
    int watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    _Alignas(struct inotify_event) char events[4096];
    unsigned replacements = 0;

    cr_assert_geq(
        inotify_add_watch(watch, scratch_path("state"), IN_CREATE | IN_MODIFY | IN_MOVED_TO), 0);
    daemon_restart(a);
    flow_run((struct flow_options){a, node_start((struct node){.interfaces = WORDS(tcp_at(2))}),
                                   .count = 1});
    daemon_stop(a);

    const char *expected =
        text_of("{\"version\": 1, \"peers\": [{\"interface\": \"%s\", \"nid\": \"%s\"}], "
                "\"endpoints\": {}}",
                loopback_address(1), tcp_nid(2));
    cr_assert(json_equal(saved_state(), json_parse(expected)));
    for (ssize_t length = read(watch, events, sizeof events), at = 0; at < length;) {
        const struct inotify_event *event = (struct inotify_event *)(events + at);

        if (strcmp(event->name, "peers.json") == 0) {
            cr_assert_eq(event->mask, IN_MOVED_TO);
            replacements++;
        }
        at += (ssize_t)(sizeof *event + event->len);
    }
    cr_assert_gt(replacements, 0);
    cr_assert_neq(access(scratch_path("state/peers.json.new"), F_OK), 0);
    close(watch);
}

Test(state, a_file_of_version_1_is_read)
{
    const struct space *space = space_create();
    struct daemon *b =
        node_start((struct node){WORDS("tcp 127.0.0.3", "efa soft:127.0.0.3"), .space = space});
    struct daemon *a = prepare_with_state(WORDS("tcp 127.0.0.2", "efa soft:127.0.0.2"), space);
    size_t length;
    const char *fixture = file_read(STATE_V1_PATH, &length);

    scratch_write("state/peers.json", fixture, length);
    daemon_restart(a);
    UNTIL(knows_epoch(b, a, "@efa") && knows_epoch(b, a, "@tcp"));
    cr_assert_null(strstr(daemon_log(a), "ignored"));
}

Test(state, a_damaged_file_is_reported_ignored_and_replaced)
{
    const char *good =
        text_of("{\"interface\": \"%s\", \"nid\": \"%s\"}", loopback_address(1), tcp_nid(2));
    const char *const cases[][2] = {
        {"", "it is damaged"},
        {"{\"version\": 1, \"peers\": [{\"interf", "it is damaged"},
        {"\xff\xfe\n", "it is damaged"},
        {"[]", "its version is not 1"},
        {text_of("{\"version\": 2, \"peers\": [%s]}", good), "its version is not 1"},
        {"{\"version\": 1, \"peers\": 7}", "'peers' is not a list"},
        {text_of("{\"version\": 1, \"peers\": [%s, {\"interface\": \"x\", \"nid\": \"y\"}]}", good),
         "peer 2 is not"},
        {text_of("%*s", 5 << 20, "{}"), "at most 4 MiB"},
    };
    struct daemon *a = prepare_with_state(WORDS(tcp_at(1)), NULL);

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *path = scratch_write("state/peers.json", cases[i][0], strlen(cases[i][0]));

        daemon_restart(a);
        ASSERT_CONTAINS(daemon_log(a), text_of("warning: ignored %s: ", path));
        ASSERT_CONTAINS(daemon_log(a), cases[i][1]);
        cr_assert_eq(json_array_size(node_peers(a)), 0);
    }
    flow_run((struct flow_options){a, node_start((struct node){.interfaces = WORDS(tcp_at(2))}),
                                   .count = 1});
    daemon_stop(a);
    cr_assert_str_eq(text_at(saved_state(), "peers/0/nid"), tcp_nid(2));
}

Test(state, a_directory_that_cannot_be_written_is_reported_and_stops_nothing)
{
    const char *settings = text_of("state_directory: %s", scratch_path("no/such"));
    struct daemon *a = node_start((struct node){WORDS(tcp_at(1)), .settings = settings});
    struct daemon *b = node_start((struct node){.interfaces = WORDS(tcp_at(2))});

    flow_run((struct flow_options){a, b, .count = 1});
    process_await(a->process, "peers.json: No such file or directory");
    flow_run((struct flow_options){a, b, .count = 1});
}
