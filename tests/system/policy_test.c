/* Who may do what, and how much. */
#include "lib/users.h"

#include <grp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define ADMIN_GID 1 /* every system has a name for it */
#define PING_BITS (UINT64_C(1) << 63)
#define MIB (1 << 20)

TestSuite(policy, .fini = daemons_stop);

/* `settings` are lines of the section `efalnetd`. */
static struct daemon *start(const char *settings)
{
    return daemon_start((struct daemon_options){.workers = 2, .more = settings});
}

static const char *admin_group(void)
{
    return text_of("  admin_group: %s\n", getgrgid(ADMIN_GID)->gr_name);
}

static void reload(struct daemon *daemon, const char *settings)
{
    const char *yaml = text_of("%s%s", daemon_yaml(efa_device_name(daemon->address), 2), settings);

    scratch_write(strrchr(daemon->config_path, '/') + 1, yaml, strlen(yaml));
    process_expect(ctl_start(daemon, WORDS("reload")), 0);
}

/* The status of an entry that is attached and unlinked again. */
static int try_entry(struct raw *raw, uint32_t portal)
{
    raw_command(raw, COMMAND(ATTACH, .flags = EFALNET_ALLOW_PUT, .portal = portal));
    raw_command(raw, COMMAND(UNLINK, .slot = 0));
    return raw_event(raw).status;
}

static int try_lazy(struct raw *raw, uint32_t portal)
{
    return raw_request(raw, REQUEST(LAZY, .flags = EFALNET_LAZY_ON, .number = portal), -1);
}

/* What is allowed fails later, since the daemon has no such network. */
static bool may_send(struct raw *raw, uint16_t type, uint32_t portal)
{
    struct efalnet_wire_command command = {.type = type, .portal = portal};

    MUST(efalnet_nid_parse("127.0.0.1@tcp7", &command.nid));
    raw_command(raw, command);
    int status = raw_event(raw).status;

    cr_assert(status == -ENETUNREACH || status == -EPERM, "%d", status);
    return status != -EPERM;
}

static void check_portals(struct raw *raw, bool lustre, bool push)
{
    for (uint32_t portal = 1; portal < EFALNET_PORTALS; portal++) {
        bool open = lustre || (portal >= 34 && portal <= 49) || (portal >= 53 && portal <= 62);

        cr_assert_eq(try_entry(raw, portal), open ? 0 : -EPERM, "portal %u", portal);
        cr_assert_eq(may_send(raw, EFALNET_COMMAND_PUT, portal),
                     open || portal == EFALNET_REPLY_PORTAL, "portal %u", portal);
        cr_assert_eq(may_send(raw, EFALNET_COMMAND_GET, portal), open, "portal %u", portal);
    }
    cr_assert_eq(try_entry(raw, 0), -EPERM);
    cr_assert_eq(may_send(raw, EFALNET_COMMAND_PUT, 0), push);
    cr_assert_eq(try_lazy(raw, 12), lustre ? 0 : -EPERM);
    if (!lustre)
        ASSERT_CONTAINS(raw_text(raw), "'lustre_group'");
}

Test(policy, lustres_portals_need_an_administrator_or_the_lustre_group)
{
    struct daemon *daemon = start("");
    struct raw *alice = raw_as(ALICE, daemon, BY_RINGS);
    struct raw *root = raw_open(daemon, BY_RINGS);
    const struct efalnet_nid peer = daemon_nid(start(""), "efa");
    char ping[256];

    cr_assert_gt(MUST(efalnet_get(open_as(BOB, daemon), &peer, 0, PING_BITS, 0, ping, sizeof ping)),
                 0);
    check_portals(alice, false, false);
    reload(daemon, text_of("  lustre_group: %d\n", BOB));
    check_portals(alice, false, false);
    reload(daemon, text_of("  lustre_group: %d\n", ALICE));
    check_portals(alice, true, false);
    cr_assert_eq(control_status(open_as(ALICE, daemon), "reload", ""), -EPERM);
    reload(daemon, "");
    check_portals(alice, false, false);
    raw_command(alice, COMMAND(SYNC, .slot = EFALNET_SLOTS)); /* its GOODBYE frees its portals */
    raw_expect_goodbye(alice, -EPROTO, "slot");
    check_portals(root, true, true);
}

static json_t *clients_seen_by(struct efalnet *net)
{
    return json_at(control_ask(net, "client show", ""), "client");
}

Test(policy, a_lustre_reader_that_dies_still_takes_its_bulk)
{
    struct daemon *daemon = start("");
    struct raw *reader = raw_open(daemon, BY_RINGS);
    const struct efalnet_nid nid = daemon_nid(daemon, "efa");
    struct efalnet *server = daemon_open(start(""));

    for (uint32_t slot = 0; slot < 2; slot++)
        raw_command(reader, COMMAND(ATTACH, .flags = EFALNET_ALLOW_PUT | EFALNET_AUTO_UNLINK,
                                    .slot = slot, .portal = 8, .match_bits = slot, .threshold = 1));
    raw_command(reader, COMMAND(ATTACH, .flags = EFALNET_ALLOW_PUT, .slot = 2, .portal = 8,
                                .match_bits = 2));
    raw_sync(reader);
    shutdown(reader->socket, SHUT_RDWR);
    struct efalnet *admin = daemon_open(daemon);

    AWAIT(number_at(clients_seen_by(admin), "0/entries") < 3);
    cr_assert_eq(number_at(clients_seen_by(admin), "0/entries"), 2, "only bulk may outlast it");
    efalnet_set_timeout(server, 20000);
    MUST(efalnet_put(server, &nid, 8, 0, NULL, 0));
    int64_t began = clock_ms();

    daemon_stop(daemon);
    cr_assert_lt(clock_ms() - began, 20000, "the second entry held up the stop");
}

Test(policy, selftest_tells_another_user_what_it_needs)
{
    const struct daemon *daemon = daemon_start((struct daemon_options){
        .yaml = text_of("net: [{net type: tcp, interfaces: %s}]\nefalnetd: {accept_port: 9988}",
                        loopback_address(1))});

    become(ALICE, ALICE, ALICE); /* which skips the test without root */
    become_root();
    for (const char *const *word = WORDS("--serve", tcp_nid(9)); *word; word++)
        assert_fails(
            process_start((struct command){
                .prefix = WORDS("setpriv", text_of("--reuid=%d", ALICE), "--inh-caps=+dac_override",
                                "--ambient-caps=+dac_override"),
                .words =
                    WORDS(efalnetctl_path, "--socket", daemon->socket_path, "selftest", *word)}),
            1, "run it as an administrator");
}

static bool administers(struct efalnet *net)
{
    int status = control_status(net, "reload", "");

    cr_assert(status == 0 || status == -EPERM, "%s", efalnet_error());
    if (status)
        ASSERT_CONTAINS(efalnet_error(), "'admin_group'");
    return status == 0;
}

Test(policy, administrators_are_root_and_the_admin_group)
{
    static const struct {
        uid_t uid;
        gid_t group, other_group;
        bool administers;
    } cases[] = {
        {0, ALICE, ALICE, true},         {ALICE, ALICE, ALICE, false},    {ALICE, 0, 0, false},
        {ALICE, ADMIN_GID, ALICE, true}, {ALICE, ALICE, ADMIN_GID, true},
    };
    struct daemon *daemon = start(admin_group());
    struct efalnet *nets[ARRAY_LENGTH(cases)];

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        become(cases[i].uid, cases[i].group, cases[i].other_group);
        nets[i] = daemon_open(daemon);
        become_root();
        cr_assert_eq(administers(nets[i]), cases[i].administers, "case %zu", i);
    }
    reload(daemon, "");
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        cr_assert_eq(administers(nets[i]), cases[i].uid == 0, "case %zu", i);
}

Test(policy, anyone_may_look_and_only_administrators_may_touch)
{
    const char *const *looking = WORDS(
        "client show", "conn show", "export", "fault show", "global show", "net missing",
        "net show", "op show", "peer list", "peer path", "peer show", "process show", "route show",
        "routing show", "stats show", "stats transfers", "status", "traffic show", "udsp show");
    const char *const *touching =
        WORDS("conn close", "import", "net add", "net del", "net set", "peer add", "peer del",
              "reload", "route add", "route del", "set", "stats reset", "trace read", "trace start",
              "trace stop", "udsp add", "udsp del");
    struct efalnet *alice = open_as(ALICE, start(""));

    for (; *looking; looking++) {
        int status = control_status(alice, *looking, "");

        cr_expect_eq(status, strcmp(*looking, "peer path") ? 0 : -EINVAL, "%s", *looking);
    }
    for (; *touching; touching++)
        cr_expect_eq(control_status(alice, *touching, ""), -EPERM, "%s", *touching);
    for (const char *const *kind = WORDS("drop", "delay", "point"); *kind; kind++)
        for (const char *const *verb = WORDS("add", "del", "reset"); *verb; verb++)
            cr_expect_eq(control_status(alice, text_of("fault %s %s", *kind, *verb), ""), -EPERM);
}

Test(policy, the_daemons_own_user_administers)
{
    become(BOB, BOB, BOB); /* or skips */
    become_root();
    struct daemon *daemon = daemon_start((struct daemon_options){
        .prefix = WORDS("setpriv", text_of("--reuid=%d", BOB), "--pdeathsig=keep",
                        "--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
    });

    cr_assert(administers(open_as(BOB, daemon)) && administers(daemon_open(daemon)));
    cr_assert_not(administers(open_as(ALICE, daemon)));
}

Test(policy, only_an_administrators_control_request_spans_packets)
{
    static const char command[] = "{\"command\": \"net show\"}";
    struct daemon *daemon = start("");
    struct efalnet *alice = open_as(ALICE, daemon);
    struct efalnet *root = daemon_open(daemon);
    char *text =
        memset(zeroed(EFALNET_CONTROL_MAX + 1 + sizeof command), ' ', EFALNET_CONTROL_MAX + 1);
    char *end = stpcpy(text + EFALNET_CONTROL_MAX + 1, command);
    const size_t room = EFALNET_PACKET_MAX - sizeof(struct efalnet_wire_request);
    const struct {
        struct efalnet *net;
        size_t length;
        int status;
    } cases[] = {
        {alice, room + 1, -EMSGSIZE},
        {alice, 3 * room, -EMSGSIZE},
        {alice, room, 0},
        {root, room + 1, 0},
        {root, 2 * room, 0},
        {root, EFALNET_CONTROL_MAX, 0},
        {root, EFALNET_CONTROL_MAX + 1, -EMSGSIZE},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        char *reply;

        cr_assert_eq(efalnet_control(cases[i].net, end - cases[i].length, &reply), cases[i].status,
                     "case %zu", i);
        ASSERT_CONTAINS(reply ? keep(reply, free) : efalnet_error(),
                        reply ? "0@lo" : "control request");
    }

    /* The daemon keeps to the limit without the library's help, and takes the parts in a row. */
    struct raw *raw = raw_open(daemon, BY_SOCKET);

    memcpy(text, &REQUEST(CONTROL, .flags = EFALNET_MORE), sizeof(struct efalnet_wire_request));
    for (size_t sent = 0; sent <= EFALNET_CONTROL_MAX; sent += room)
        raw_send(raw, text, EFALNET_PACKET_MAX, NULL, 0);
    cr_assert_eq(raw_request(raw, REQUEST(CONTROL, .flags = 0), -1), -EMSGSIZE);
    raw_send(raw, text, EFALNET_PACKET_MAX, NULL, 0);
    raw_send(raw, &REQUEST(LAZY, .number = PORTAL), sizeof(struct efalnet_wire_request), NULL, 0);
    raw_expect_goodbye(raw, -EPROTO, "between the parts");
}

Test(policy, a_portal_is_its_users_while_that_has_an_entry_or_a_lazy_request)
{
    struct daemon *daemon = start("");
    struct raw *alice = raw_as(ALICE, daemon, BY_RINGS);
    struct raw *alice_too = raw_as(ALICE, daemon, BY_SOCKET);
    struct raw *bob = raw_as(BOB, daemon, BY_SOCKET);

    raw_command(alice, COMMAND(ATTACH, .flags = EFALNET_ALLOW_PUT, .slot = 1, .portal = 40));
    raw_sync(alice);
    cr_assert_eq(try_lazy(alice, 41), 0);
    for (uint32_t portal = 40; portal <= 42; portal++)
        cr_assert_eq(try_entry(alice_too, portal), 0);

    /* Once this is free, both have given back all that they do not use. */
    cr_assert_eq(try_entry(alice, 42), 0);
    AWAIT(try_entry(bob, 42) == 0);
    for (uint32_t portal = 40; portal <= 41; portal++) {
        cr_assert_eq(try_entry(bob, portal), -EADDRINUSE);
        cr_assert_eq(try_entry(raw_open(daemon, BY_SOCKET), portal), -EADDRINUSE);
        cr_assert_eq(try_lazy(bob, portal), -EADDRINUSE);
        ASSERT_CONTAINS(raw_text(bob), "another user");
    }
    cr_assert_eq(raw_request(alice, REQUEST(LAZY, .number = 41), -1), 0);
    AWAIT(try_entry(bob, 41) == 0);
    close(alice->socket);
    AWAIT(try_entry(bob, 40) == 0);
}

Test(policy, slots_and_regions_are_never_another_clients)
{
    struct daemon *daemon = start("");
    struct raw *owner = raw_as(ALICE, daemon, BY_RINGS);
    const struct efalnet_nid self = daemon_nid(daemon, "lo");

    raw_add_region(owner, 7, 4096, EFALNET_REGION_SOURCE | EFALNET_REGION_SINK);
    raw_command(owner, COMMAND(ATTACH, .flags = EFALNET_ALLOW_PUT, .slot = 5, .region = 7,
                               .length = 4096, .portal = PORTAL));
    raw_sync(owner);
    for (uid_t uid = ALICE; uid <= BOB; uid++) {
        struct raw *other = raw_as(uid, daemon, BY_RINGS);

        raw_command(other, COMMAND(UNLINK, .slot = 5));
        raw_command(other, COMMAND(PUT, .slot = 5, .region = 7, .length = 1, .nid = self,
                                   .portal = PORTAL));
        raw_expect_final(other, EFALNET_EVENT_SEND, 5, -EBADF);
        cr_assert_eq(raw_request(other, REQUEST(REGION_REMOVE, .number = 7), -1), -EBADF);
    }
    raw_sync(owner);
    cr_assert_eq(raw_request(owner, REQUEST(REGION_REMOVE, .number = 7), -1), -EBUSY);
}

static int try_open(uid_t uid, const struct daemon *daemon)
{
    struct efalnet *net;

    become(uid, uid, uid);
    int status = efalnet_open(daemon->socket_path, &net);

    become_root();
    efalnet_close(net);
    return status;
}

Test(policy, a_user_has_only_so_many_connections_and_so_much_memory)
{
    struct daemon *daemon = start("  user_limits: {connections: 2, memory_mib: 3}\n");
    struct efalnet *alice[] = {open_as(ALICE, daemon), open_as(ALICE, daemon)};
    struct efalnet_region *first;
    struct efalnet_region *region;

    cr_assert_eq(try_open(ALICE, daemon), -EDQUOT);
    ASSERT_CONTAINS(efalnet_error(), "limit of 2 connections; close one, or raise 'connections'");

    MUST(efalnet_region_create(alice[0], 2 * MIB, EFALNET_REGION_SINK, &first));
    MUST(efalnet_region_create(alice[1], MIB - 1, EFALNET_REGION_SINK, &region));
    cr_assert_eq(efalnet_region_create(alice[1], 1, EFALNET_REGION_SINK, &region), -EDQUOT);
    ASSERT_CONTAINS(efalnet_error(),
                    "limit of 3 MiB of memory; remove a region, or raise 'memory_mib'");
    MUST(efalnet_region_create(open_as(BOB, daemon), 3 * MIB, EFALNET_REGION_SINK, &region));
    for (int i = 0; i < 3; i++)
        MUST(efalnet_region_create(daemon_open(daemon), 4 * MIB, EFALNET_REGION_SINK, &region));

    MUST(efalnet_region_destroy(first));
    MUST(efalnet_region_create(alice[1], 2 * MIB, EFALNET_REGION_SINK, &region));
    handle_close(alice[1]);
    AWAIT(try_open(ALICE, daemon) == 0);
    MUST(efalnet_region_create(alice[0], 3 * MIB, EFALNET_REGION_SINK, &region));
}

/* Queues entries, or GETs that nothing answers, and returns how many the daemon has accepted. */
static unsigned hold(struct client *client, bool entries, uint32_t portal, unsigned count)
{
    const struct efalnet_transfer get = {.portal = portal, .timeout_ms = EFALNET_NO_TIMEOUT};
    struct efalnet_event event;

    for (unsigned i = 0; i < count; i++) {
        if (entries)
            client_queue_entry(client, (struct efalnet_entry){.portal = portal,
                                                              .match_bits = 1,
                                                              .flags = EFALNET_ALLOW_PUT});
        else
            client_get(client, client, get);
    }
    MUST(efalnet_sync(client->net));
    for (; MUST(efalnet_wait(client->net, &event, 1, 0)); count--) {
        cr_assert_eq(event.status, entries ? -ENOSPC : -EDQUOT);
        ASSERT_CONTAINS(efalnet_status_text(event.status), entries ? "'entries'" : "'operations'");
    }
    return count;
}

static void check_quota(bool entries)
{
    const char *key = entries ? "entries" : "operations";
    struct daemon *daemon = start(text_of("  user_limits: {%s: 1000}\n", key));
    struct client *alice[] = {client_as(ALICE, daemon), client_as(ALICE, daemon)};
    unsigned held = 0;

    /* What the first has taken in advance comes back, and the limit is never passed. */
    cr_assert_eq(hold(alice[0], entries, 40, 601), 601);
    AWAIT((held += hold(alice[1], entries, 40, 500)) >= 399);
    cr_assert_eq(held + hold(alice[0], entries, 40, 1), 399);
    cr_assert_eq(hold(client_as(BOB, daemon), entries, 41, 1001), 1000);
    cr_assert_eq(hold(client_open(daemon), entries, 42, 1001), 1001);

    handle_close(alice[0]->net);
    AWAIT((held += hold(alice[1], entries, 40, 700)) >= 1000);
    reload(daemon, text_of("  user_limits: {%s: 1005}\n", key));
    cr_assert_eq(held + hold(alice[1], entries, 40, 10), 1005);
}

Test(policy, a_user_has_only_so_many_entries)
{
    check_quota(true);
}

Test(policy, a_user_has_only_so_many_operations)
{
    check_quota(false);
}

Test(policy, client_show_lists_ones_own_user_and_for_an_administrator_all)
{
    struct daemon *daemon = start("");
    struct efalnet *bob = open_as(BOB, daemon);
    struct client *alice = client_as(ALICE, daemon);
    struct efalnet *root = daemon_open(daemon);

    cr_assert(hold(alice, true, 40, 2) == 2 && hold(alice, false, 40, 3) == 3);
    MUST(efalnet_set_lazy(alice->net, 41, 1));
    AWAIT(json_array_size(clients_seen_by(root)) == 3);
    cr_assert_eq(json_array_size(clients_seen_by(bob)), 1);
    /* efalnetctl looks the names up, since that can block. */
    json_t *named = json_at(ctl_json(daemon, WORDS("client", "show")), "client");
    cr_assert_str_eq(text_at(named, "1/user"), "61001");
    cr_assert_str_eq(text_at(named, "2/user"), "root");
    cr_assert(json_is_true(json_at(clients_seen_by(root), "2/administrator")));

    json_t *shown = json_at(clients_seen_by(alice->net), "0");
    const char *expected = text_of(
        "{\"pid\": %d, \"uid\": 61001, \"program\": \"%s\", "
        "\"administrator\": false, \"worker\": %d, \"portals\": [40], \"lazy portals\": "
        "[41], \"entries\": 2, \"operations\": 3, \"regions\": 1, \"memory\": %zu}",
        getpid(), strtok(file_read("/proc/self/comm", NULL), "\n"), (int)number_at(shown, "worker"),
        roundup(efalnet_region_size(alice->region), (size_t)getpagesize()));

    cr_assert_str_eq(keep(json_dumps(shown, 0), free), expected);
}

Test(policy, a_programs_name_stays_plain_text)
{
    struct daemon *daemon = start("");

    cr_assert_eq(prctl(PR_SET_NAME, "a\033\n\xff ~\x7f"), 0);
    cr_assert_str_eq(text_at(clients_seen_by(daemon_open(daemon)), "0/program"), "a??? ~?");
}

Test(policy, unread_replies_count_as_memory)
{
    static const struct {
        struct efalnet_wire_request record;
        char text[64];
    } show = {{.type = EFALNET_REQUEST_CONTROL}, "{\"command\": \"peer show\", \"verbose\": 4}"};
    const char *settings = "  user_limits: {memory_mib: 1}\npeer:\n";

    for (int i = 0; i < 16; i++)
        settings =
            text_of("%s- {primary nid: 127.9.%d.1@tcp, peer ni: [{nid: '127.9.%d.[2-120]@tcp'}]}\n",
                    settings, i, i);
    struct daemon *daemon = start(settings);
    struct efalnet *alice = open_as(ALICE, daemon);
    struct efalnet_region *region;

    for (int hangs_up = 0; hangs_up < 2; hangs_up++) {
        struct raw *idle = raw_as(ALICE, daemon, BY_SOCKET);

        raw_send(idle, &show, sizeof show.record + strlen(show.text), NULL, 0);
        AWAIT(control_status(alice, "net show", "") == -EDQUOT);
        ASSERT_CONTAINS(efalnet_error(), "read them, or raise 'memory_mib'");
        cr_assert_eq(efalnet_region_create(alice, 1, EFALNET_REGION_SINK, &region), -EDQUOT);
        MUST(control_status(open_as(BOB, daemon), "net show", ""));

        if (hangs_up)
            shutdown(idle->socket, SHUT_RDWR);
        while (!hangs_up && raw_result(idle) == 0 && idle->packet.notice.flags & EFALNET_MORE)
            continue;
        AWAIT(control_status(alice, "net show", "") == 0);
    }
}

Test(policy, a_reserved_portal_is_kept_for_its_user_or_group)
{
    struct daemon *daemon =
        start(text_of("  reserved_portals: [{portal: 40, user: %d}, {portal: 41, group: %d}]\n",
                      ALICE, ADMIN_GID));
    struct raw *alice = raw_as(ALICE, daemon, BY_SOCKET);
    struct raw *bob = raw_as(BOB, daemon, BY_SOCKET);

    become(BOB, BOB, ADMIN_GID);
    struct raw *member = raw_open(daemon, BY_SOCKET);
    become_root();
    cr_assert_eq(try_entry(bob, 40), -EADDRINUSE);
    cr_assert_eq(try_entry(raw_open(daemon, BY_SOCKET), 40), -EADDRINUSE);
    cr_assert_eq(try_lazy(bob, 41), -EADDRINUSE);
    ASSERT_CONTAINS(raw_text(bob), "'reserved_portals'");
    cr_assert(may_send(bob, EFALNET_COMMAND_PUT, 40));
    cr_assert_eq(try_entry(alice, 40), 0);
    cr_assert_eq(try_entry(member, 41), 0);
    json_t *exported = daemon_ask(daemon, "export", "");
    cr_assert_str_eq(text_at(exported, "efalnetd/reserved_portals/0/user"), text_of("%d", ALICE));
    cr_assert_eq(number_at(exported, "efalnetd/reserved_portals/1/portal"), 41);

    reload(daemon, text_of("  reserved_portals: [{portal: 40, user: %d}]\n", BOB));
    cr_assert_eq(try_entry(alice, 40), -EADDRINUSE);
    AWAIT(try_entry(bob, 40) == 0 && try_entry(alice, 41) == 0);
}

Test(policy, op_show_lists_ones_own_operations_and_for_an_administrator_all)
{
    struct daemon *daemon = start("");
    struct client *silent = client_start(1);
    struct client *alice = client_as(ALICE, daemon);
    struct efalnet *bob = open_as(BOB, daemon);

    client_attach(alice, (struct efalnet_entry){.flags = EFALNET_ALLOW_PUT});
    efalnet_id get =
        client_get(alice, silent, (struct efalnet_transfer){.length = 5, .match_bits = 0x2a});
    MUST(efalnet_sync(alice->net));
    AWAIT(strcmp(text_at(control_ask(alice->net, "op show", ""), "op/0/state"), "response") == 0);
    AWAIT(json_real_value(json_at(control_ask(alice->net, "op show", ""), "op/0/in state")) > 0.02);
    client_put(alice, silent, (struct efalnet_transfer){.flags = EFALNET_ACK});
    MUST(efalnet_sync(alice->net));

    json_t *all = json_at(ctl_json(daemon, WORDS("op", "show")), "op");
    cr_assert_eq(json_array_size(all), 2);
    cr_assert(number_at(all, "0/uid") == ALICE && number_at(all, "0/pid") == getpid());
    cr_assert(number_at(all, "0/portal") == PORTAL && number_at(all, "0/length") == 5);
    cr_assert_str_eq(text_at(all, "0/user"), "61001");
    cr_assert_str_eq(text_at(all, "0/op"), "get");
    cr_assert_str_eq(text_at(all, "0/match bits"), "0x2a");
    cr_assert_str_eq(text_at(all, "0/target"), daemon_nid_text(silent->daemon, "efa"));
    cr_assert_str_eq(text_at(all, "1/op"), "put");
    cr_assert_gt(json_real_value(json_at(all, "0/age")), json_real_value(json_at(all, "1/age")));
    ASSERT_CONTAINS(output_of(daemon, WORDS("op", "show")), " response ");
    cr_assert_eq(json_array_size(json_at(control_ask(bob, "op show", ""), "op")), 0);

    MUST(efalnet_queue_unlink(alice->net, get));
    EXPECT_EVENT(alice, REPLY, -ECANCELED);
    cr_assert_str_eq(text_at(control_ask(alice->net, "op show", ""), "op/0/op"), "put");
}

Test(policy, a_user_cannot_pause_the_workers_back_to_back)
{
    struct efalnet *alice = open_as(ALICE, start(""));
    int64_t began = clock_ms();

    for (int i = 0; i < 4; i++)
        control_ask(alice, "op show", "");
    cr_assert_geq(clock_ms() - began, 3 * 100);
}

static long kibibytes_of(const struct daemon *daemon, const char *field)
{
    const char *status = file_read(text_of("/proc/%d/status", daemon->process->pid), NULL);

    return strtol(strstr(status, field) + strlen(field), NULL, 10);
}

static struct daemon *start_with_peers(unsigned count)
{
    char *peers = zeroed(64 * (size_t)count);
    char *end = stpcpy(peers, "peer:\n");

    for (unsigned i = 0; i < count; i++)
        end += sprintf(end, "- primary nid: 10.1.%u.%u@tcp\n", i / 256, i % 256);
    return start(peers);
}

static struct raw *ask(struct raw *raw, const char *json)
{
    struct {
        struct efalnet_wire_request record;
        char text[64];
    } packet = {.record = REQUEST(CONTROL, .flags = 0)};

    snprintf(packet.text, sizeof packet.text, "%s", json);
    raw_send(raw, &packet, sizeof packet.record + strlen(json), NULL, 0);
    return raw;
}

/* An epoll set lists its sockets in the order in which they became readable. */
Test(policy, a_long_reply_is_overtaken_by_the_requests_of_another_user)
{
    struct daemon *daemon = start_with_peers(SANITIZED ? 2500 : 10000);
    struct raw *raws[] = {raw_as(ALICE, daemon, BY_SOCKET), raw_as(BOB, daemon, BY_SOCKET),
                          raw_as(BOB, daemon, BY_SOCKET)};
    struct epoll_event ready[ARRAY_LENGTH(raws)];
    int set = epoll_create1(EPOLL_CLOEXEC);

    daemon_pause(daemon);
    for (unsigned i = 0; i < ARRAY_LENGTH(raws); i++) {
        epoll_ctl(set, EPOLL_CTL_ADD, raws[i]->socket, &(struct epoll_event){EPOLLIN, {.u32 = i}});
        ask(raws[i],
            i ? "{\"command\": \"global show\"}" : "{\"command\": \"peer show\", \"verbose\": 2}");
    }
    daemon_resume(daemon);
    cr_assert_eq(poll(&(struct pollfd){.fd = raws[0]->socket, .events = POLLIN}, 1, PATIENCE_MS),
                 1);
    cr_assert_eq(epoll_wait(set, ready, ARRAY_LENGTH(ready), 0), 3);
    cr_assert_eq(ready[2].data.u32, 0);
}

Test(policy, long_replies_hold_up_no_other_user_and_leave_no_memory_behind)
{
    const unsigned count = SANITIZED ? 2500 : FULL_RUN ? 65000 : 10000;
    const long slack = 8192; /* a tree of the whole reply takes 15 KiB for each peer */
    struct daemon *daemon = start_with_peers(count);
    struct efalnet *bob = open_as(BOB, daemon);
    long at_rest = kibibytes_of(daemon, "VmRSS:");
    struct raw *alice[3];

    for (size_t i = 0; i < ARRAY_LENGTH(alice); i++)
        alice[i] =
            ask(raw_as(ALICE, daemon, BY_SOCKET), "{\"command\": \"peer show\", \"verbose\": 2}");
    for (int i = 0; i < 3; i++)
        control_ask(bob, "global show", "");
    cr_assert_eq(poll(&(struct pollfd){.fd = alice[2]->socket, .events = POLLIN}, 1, 0), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(alice); i++) {
        do
            cr_assert_eq(raw_result(alice[i]), 0);
        while (alice[i]->packet.notice.flags & EFALNET_MORE);
    }
    cr_assert_eq(json_array_size(json_at(control_ask(bob, "peer show", ""), "peer")), count);
    cr_assert_eq(json_array_size(json_at(control_ask(bob, "peer list", ""), "peer list")), count);
    cr_assert_eq(json_array_size(json_at(control_ask(bob, "export", ""), "peer")), count);
    if (!SANITIZED) /* their allocators keep what is freed */
        cr_assert_lt(kibibytes_of(daemon, "VmRSS:"), at_rest + slack, "it grew from %ld to %ld KiB",
                     at_rest, kibibytes_of(daemon, "VmRSS:"));

    ask(raw_as(ALICE, daemon, BY_SOCKET), "{\"command\": \"peer show\", \"verbose\": 2}");
    daemon_stop(daemon);
}
