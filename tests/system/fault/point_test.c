/* Each action at each step of the EFA protocol has the effect given in docs/reference/faults.md. */
#include "system/fault/support.h"

#define SETTINGS "transaction_timeout: 6, retry_count: 0, health_sensitivity: 0"

/* Outcomes, beside 0 and the errnos. */
#define NOTHING 1000 /* the target sees no message */
#define EITHER 1001  /* success or ECOMM, since the answer races with the failure */

TestSuite(point, .fini = daemons_stop, .timeout = 240);

enum traffic {
    SHORT_PUT,
    LONG_PUT,
    LONG_GET,
    UNMATCHED_GET
};
enum side {
    INITIATOR,
    TARGET
};

static const struct effect {
    const char *step;
    const char *action;
    enum traffic traffic;
    enum side ruled;
    int outcomes[2]; /* by side */
} effects[] = {
    {"IMMEDIATE", "withhold", SHORT_PUT, INITIATOR, {0, NOTHING}},
    {"IMMEDIATE", "ignore", SHORT_PUT, TARGET, {0, NOTHING}},
    {"IMMEDIATE", "fail_post", SHORT_PUT, INITIATOR, {ECOMM, NOTHING}},
    {"IMMEDIATE", "fail_completion", SHORT_PUT, INITIATOR, {ECOMM, 0}},
    {"IMMEDIATE", "no_buffer", SHORT_PUT, TARGET, {0, 0}},
    {"PUTR_REQ", "withhold", LONG_PUT, INITIATOR, {ETIMEDOUT, NOTHING}},
    {"PUTR_REQ", "ignore", LONG_PUT, TARGET, {ETIMEDOUT, NOTHING}},
    {"PUTR_REQ", "fail_post", LONG_PUT, INITIATOR, {ECOMM, NOTHING}},
    {"PUTR_REQ", "fail_completion", LONG_PUT, INITIATOR, {ECOMM, EITHER}},
    {"PUTR_REQ", "no_buffer", LONG_PUT, TARGET, {0, 0}},
    {"READ", "fail_post", LONG_PUT, TARGET, {ECOMM, ECOMM}},
    {"READ", "fail_completion", LONG_PUT, TARGET, {ECOMM, ECOMM}},
    {"PUTR_DONE", "withhold", LONG_PUT, TARGET, {ETIMEDOUT, 0}},
    {"PUTR_DONE", "ignore", LONG_PUT, INITIATOR, {ETIMEDOUT, 0}},
    {"PUTR_DONE", "fail_post", LONG_PUT, TARGET, {ETIMEDOUT, 0}},
    {"PUTR_DONE", "fail_completion", LONG_PUT, TARGET, {0, 0}},
    {"PUTR_DONE", "status", LONG_PUT, TARGET, {EFAULT, 0}},
    {"PUTR_DONE", "no_buffer", LONG_PUT, INITIATOR, {0, 0}},
    {"GETR_REQ", "withhold", LONG_GET, INITIATOR, {ETIMEDOUT, NOTHING}},
    {"GETR_REQ", "ignore", LONG_GET, TARGET, {ETIMEDOUT, NOTHING}},
    {"GETR_REQ", "fail_post", LONG_GET, INITIATOR, {ECOMM, NOTHING}},
    {"GETR_REQ", "fail_completion", LONG_GET, INITIATOR, {ECOMM, ECOMM}},
    {"GETR_REQ", "no_buffer", LONG_GET, TARGET, {0, 0}},
    {"GETR_ACK", "withhold", LONG_GET, TARGET, {ETIMEDOUT, ETIMEDOUT}},
    {"GETR_ACK", "ignore", LONG_GET, INITIATOR, {ETIMEDOUT, ETIMEDOUT}},
    {"GETR_ACK", "fail_post", LONG_GET, TARGET, {ETIMEDOUT, ECOMM}},
    {"GETR_ACK", "fail_completion", LONG_GET, TARGET, {EITHER, ECOMM}},
    {"GETR_ACK", "no_buffer", LONG_GET, INITIATOR, {0, 0}},
    {"READ", "fail_post", LONG_GET, INITIATOR, {ECOMM, ECOMM}},
    {"READ", "fail_completion", LONG_GET, INITIATOR, {ECOMM, ECOMM}},
    {"GETR_DONE", "withhold", LONG_GET, INITIATOR, {0, ETIMEDOUT}},
    {"GETR_DONE", "ignore", LONG_GET, TARGET, {0, ETIMEDOUT}},
    {"GETR_DONE", "fail_post", LONG_GET, INITIATOR, {0, ETIMEDOUT}},
    {"GETR_DONE", "fail_completion", LONG_GET, INITIATOR, {0, 0}},
    {"GETR_DONE", "status", LONG_GET, INITIATOR, {0, EFAULT}},
    {"GETR_DONE", "no_buffer", LONG_GET, TARGET, {0, 0}},
    {"NACK", "withhold", UNMATCHED_GET, TARGET, {ETIMEDOUT, NOTHING}},
    {"NACK", "ignore", UNMATCHED_GET, INITIATOR, {ETIMEDOUT, NOTHING}},
    {"NACK", "fail_post", UNMATCHED_GET, TARGET, {ETIMEDOUT, NOTHING}},
    {"NACK", "fail_completion", UNMATCHED_GET, TARGET, {ENODATA, NOTHING}},
    {"NACK", "status", UNMATCHED_GET, TARGET, {EFAULT, NOTHING}},
    {"NACK", "no_buffer", UNMATCHED_GET, INITIATOR, {ENODATA, NOTHING}},
};

/* One message between clients of its own, so that a key that it holds up delays no other. */
struct trial {
    const struct effect *effect;
    struct client *clients[2];
    efalnet_id entry;
    uint32_t length;
    bool ended[2];
    int statuses[2];
};

static void add_rule(const struct daemon *daemon, const char *step, const char *action)
{
    daemon_ask(daemon, "fault point add",
               text_of(", \"step\": [\"%s\"], \"action\": \"%s\"%s", step, action,
                       strcmp(action, "status") == 0 ? ", \"status\": 22" : ""));
}

static void delete_rules(const struct daemon *daemon)
{
    daemon_ask(daemon, "fault point del", ", \"all\": true");
}

static struct trial begin(const struct effect *effect, struct daemon *const daemons[2])
{
    static uint64_t bits;
    struct client *from = client_open(daemons[INITIATOR]);
    struct client *to = client_open(daemons[TARGET]);
    bool is_get = effect->traffic >= LONG_GET;
    struct trial trial = {effect, {from, to}, .length = effect->traffic == SHORT_PUT ? 100 : BULK};

    trial.entry = client_attach(
        to, (struct efalnet_entry){.offset = is_get ? 0 : SINK_OFFSET,
                                   .length = trial.length,
                                   .match_bits = ++bits,
                                   .threshold = 1,
                                   .flags = EFALNET_AUTO_UNLINK |
                                            (is_get ? EFALNET_ALLOW_GET : EFALNET_ALLOW_PUT)});
    (is_get ? client_get : client_put)(
        from, to,
        (struct efalnet_transfer){.offset = is_get ? SINK_OFFSET : 0,
                                  .length = trial.length,
                                  .match_bits = effect->traffic == UNMATCHED_GET ? 0 : bits});
    MUST(efalnet_submit(from->net));
    return trial;
}

static void await_end(struct trial *trial, enum side side)
{
    if (trial->ended[side])
        return;
    struct efalnet_event event = client_next(trial->clients[side]);

    cr_assert(event.flags & EFALNET_FINAL);
    trial->ended[side] = true;
    trial->statuses[side] = event.type == EFALNET_EVENT_UNLINK ? NOTHING : -event.status;
}

static void await_quick_ends(struct trial *trial)
{
    for (enum side side = INITIATOR; side <= TARGET; side++) {
        if (trial->effect->outcomes[side] != ETIMEDOUT && trial->effect->outcomes[side] != NOTHING)
            await_end(trial, side);
    }
}

/* An answer that overtakes its request's completion leaves nothing to fail. */
static bool was_spared(const struct trial *trial)
{
    const struct effect *effect = trial->effect;

    return strcmp(effect->action, "fail_completion") == 0 &&
           (strstr(effect->step, "_REQ") || strstr(effect->step, "_ACK")) &&
           rule_counter(trial->clients[effect->ruled]->daemon, "struck") == 0;
}

static struct trial provoke(const struct effect *effect, struct daemon *const daemons[2])
{
    const struct daemon *ruled = daemons[effect->ruled];
    struct trial trial;

    add_rule(ruled, effect->step, effect->action);
    do {
        trial = begin(effect, daemons);
        await_quick_ends(&trial);
    } while (was_spared(&trial));
    AWAIT(rule_counter(ruled, "struck") > 0);
    delete_rules(ruled);
    return trial;
}

static void judge(struct trial *trial)
{
    const struct effect *effect = trial->effect;
    enum side receiver = effect->traffic >= LONG_GET ? INITIATOR : TARGET;
    const uint8_t *sink = trial->clients[receiver]->sink;

    if (effect->outcomes[TARGET] == NOTHING)
        MUST(efalnet_queue_unlink(trial->clients[TARGET]->net, trial->entry));
    for (enum side side = INITIATOR; side <= TARGET; side++) {
        await_end(trial, side);
        int status = trial->statuses[side];

        cr_expect(effect->outcomes[side] == EITHER ? status == 0 || status == ECOMM
                                                   : status == effect->outcomes[side],
                  "%s at %s: side %d ends with %d", effect->action, effect->step, side, status);
        assert_no_event(trial->clients[side]);
    }
    if (trial->statuses[receiver] == 0)
        cr_expect_arr_eq(sink, trial->clients[!receiver]->source, trial->length);
    if (trial->statuses[TARGET] == NOTHING)
        cr_expect(is_zero(sink, trial->length));
    cr_expect(is_zero(sink + trial->length, 4096));
}

/* Those that hang are judged at the end, so that they share one time-out. */
Test(point, steps_of_transfers)
{
    struct daemon *const daemons[] = {dual_start(2, SETTINGS), dual_start(2, SETTINGS)};
    struct client *from = client_open(daemons[INITIATOR]);
    struct client *to = client_open(daemons[TARGET]);
    struct trial trials[ARRAY_LENGTH(effects)];

    for (size_t i = 0; i < ARRAY_LENGTH(effects); i++) {
        assert_healthy(from, to);
        trials[i] = provoke(&effects[i], daemons);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(effects); i++)
        judge(&trials[i]);
    assert_healthy(from, to);
    await_drained(daemons[INITIATOR]);
    await_drained(daemons[TARGET]);
}

#define WAITS 1002 /* until the rule has gone and the handshake is repeated */

/* A PUT to a new peer. `other` is the outcome if the answer overtakes the failed completion. */
struct handshake {
    const char *step;
    const char *action;
    enum side ruled;
    int outcome;
    int other;
};

static void try_handshakes(const struct handshake *cases, size_t count)
{
    struct client *to = client_open(dual_start(1, SETTINGS));

    client_attach(to, (struct efalnet_entry){.flags = EFALNET_ALLOW_PUT});
    for (const struct handshake *it = cases; it < cases + count; it++) {
        struct client *from = client_open(dual_start(1, SETTINGS));
        const struct daemon *ruled = (it->ruled == TARGET ? to : from)->daemon;

        add_rule(ruled, it->step, it->action);
        client_put(from, to, (struct efalnet_transfer){.timeout_ms = PATIENCE_MS});
        MUST(efalnet_submit(from->net));
        AWAIT(rule_counter(ruled, "struck") > 0);
        if (it->outcome == WAITS) {
            assert_no_event(from);
            delete_rules(ruled);
        }
        int status = -client_next(from).status;

        cr_expect(status == (it->outcome == WAITS ? 0 : it->outcome) || status == it->other,
                  "%s at %s: it ends with %d", it->action, it->step, status);
        delete_rules(ruled);
        if (status == 0)
            EXPECT_EVENT(to, PUT, 0);
        assert_healthy(from, to);
        assert_no_event(from);
    }
}

Test(point, steps_of_a_probe)
{
    static const struct handshake cases[] = {
        {"CONN_PROBE", "withhold", INITIATOR, WAITS, 0},
        {"CONN_PROBE", "ignore", TARGET, WAITS, 0},
        {"CONN_PROBE", "fail_post", INITIATOR, EHOSTUNREACH, EHOSTUNREACH},
        {"CONN_PROBE", "fail_completion", INITIATOR, EHOSTUNREACH, 0},
        {"CONN_PROBE", "no_buffer", TARGET, 0, 0},
        {"CONN_PROBE_RESP", "withhold", TARGET, WAITS, 0},
        {"CONN_PROBE_RESP", "ignore", INITIATOR, WAITS, 0},
        {"CONN_PROBE_RESP", "fail_post", TARGET, WAITS, 0},
        {"CONN_PROBE_RESP", "fail_completion", TARGET, 0, 0},
        {"CONN_PROBE_RESP", "status", TARGET, EFAULT, EFAULT},
        {"CONN_PROBE_RESP", "no_buffer", INITIATOR, 0, 0},
    };

    try_handshakes(cases, ARRAY_LENGTH(cases));
}

Test(point, steps_of_a_connection_request)
{
    static const struct handshake cases[] = {
        {"CONN_REQ", "withhold", INITIATOR, WAITS, 0},
        {"CONN_REQ", "ignore", TARGET, WAITS, 0},
        {"CONN_REQ", "fail_post", INITIATOR, EHOSTUNREACH, EHOSTUNREACH},
        {"CONN_REQ", "fail_completion", INITIATOR, EHOSTUNREACH, 0},
        {"CONN_REQ", "no_buffer", TARGET, 0, 0},
        {"CONN_REQ_ACK", "withhold", TARGET, WAITS, 0},
        {"CONN_REQ_ACK", "ignore", INITIATOR, WAITS, 0},
        {"CONN_REQ_ACK", "fail_post", TARGET, WAITS, 0},
        {"CONN_REQ_ACK", "fail_completion", TARGET, 0, 0},
        {"CONN_REQ_ACK", "status", TARGET, EFAULT, EFAULT},
        {"CONN_REQ_ACK", "no_buffer", INITIATOR, 0, 0},
    };

    try_handshakes(cases, ARRAY_LENGTH(cases));
}

Test(point, a_sender_waits_once_the_receive_buffers_are_gone)
{
    enum {
        BUFFERS = 1024,
        PUTS = BUFFERS + 50
    };
    struct client *from = client_open(dual_start(1, ""));
    struct client *to = client_open(dual_start(1, ""));

    assert_healthy(from, to);
    client_attach(to, (struct efalnet_entry){.offset = SINK_OFFSET,
                                             .length = PUTS * 8,
                                             .flags = EFALNET_ALLOW_PUT | EFALNET_MANAGE_REMOTE});
    add_rule(to->daemon, "IMMEDIATE", "no_buffer");
    for (uint32_t at = 0; at < PUTS * 8; at += 8)
        client_put(from, to,
                   (struct efalnet_transfer){.offset = at, .length = 8, .remote_offset = at});
    for (unsigned i = 0; i < BUFFERS; i++) {
        EXPECT_EVENT(from, SEND, 0);
        EXPECT_EVENT(to, PUT, 0);
    }
    int64_t bounces = number_at(connection_of(from->daemon, "initiator"), "retries");

    AWAIT(number_at(connection_of(from->daemon, "initiator"), "retries") >
          bounces + PUTS - BUFFERS);
    assert_no_event(from);
    assert_no_event(to);
    delete_rules(to->daemon);
    for (unsigned i = BUFFERS; i < PUTS; i++) {
        EXPECT_EVENT(from, SEND, 0);
        EXPECT_EVENT(to, PUT, 0);
    }
    cr_assert_arr_eq(to->sink, from->source, PUTS * 8);
}

static unsigned count_failures(struct client *from, struct client *to, unsigned puts)
{
    unsigned failures = 0;

    for (unsigned i = 0; i < puts; i++)
        client_put(from, to, (struct efalnet_transfer){.length = BULK});
    for (unsigned i = 0; i < puts; i++)
        failures += client_next(from).status != 0;
    return failures;
}

Test(point, a_rule_strikes_by_peer_rate_and_count)
{
    struct client *victim = client_open(dual_start(1, ""));
    struct client *other = client_open(dual_start(1, ""));
    struct client *to = client_open(dual_start(3, ""));

    client_attach(to, (struct efalnet_entry){.offset = SINK_OFFSET,
                                             .length = BULK,
                                             .flags = EFALNET_ALLOW_PUT | EFALNET_MANAGE_REMOTE});
    json_t *rule =
        json_at(ctl_json(to->daemon, WORDS("fault", "point", "add", "--step", "read", "--step",
                                           "GETR_ACK", "--action", "fail_post", "--peer",
                                           daemon_nid_text(victim->daemon, "efa"), "--rate", "5",
                                           "--count", "6")),
                "fault/0");

    cr_assert(json_equal(json_at(rule, "step"), json_parse("[\"GETR_ACK\", \"READ\"]")));
    cr_assert_eq(count_failures(other, to, 20), 0);
    cr_assert_eq(count_failures(victim, to, 20), 4);
    cr_assert_eq(count_failures(victim, to, 20), 2);
    cr_assert_eq(rule_counter(to->daemon, "matched"), 40);
    RUN(to->daemon, "fault", "point", "reset");
    cr_assert_eq(count_failures(victim, to, 5), 1);
    RUN(to->daemon, "fault", "point", "del", "--id", text_of("%ld", number_at(rule, "id")));
    cr_assert_eq(count_failures(victim, to, 10), 0);
}
