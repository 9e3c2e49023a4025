/* The targets that need no node: NIDs, ping data and selftest messages. */
#include "fuzz.h"

#include "config/nid_range.h"
#include "selftest/rules.h"
#include "wire/nid_pattern.h"
#include "wire/ping.h"

#include <stdio.h>
#include <stdlib.h>

static bool accepted(const char *fault)
{
    trial.reached |= fault ? INPUT_REFUSED : INPUT_ACCEPTED;
    return !fault;
}

/* NIDs. The input is a text, then perhaps a zero and a NID as on the wire. */

static void check_parsed_nid(const struct nid *nid)
{
    struct nid_text text = nid_text(nid);
    struct nid_pattern only;
    struct nid again;

    REQUIRE(!nid_parse(text.text, &again) && nid_equal(&again, nid));
    if (nid_is_any(nid))
        return;
    again = nid_from_small(nid_to_small(nid));
    REQUIRE(nid_is_large(nid) || nid_equal(&again, nid));
    REQUIRE(!nid_pattern_parse(text.text, &only) && nid_pattern_matches(&only, nid));
    again = *nid;
    again.address[3] ^= 1;
    REQUIRE(!nid_pattern_matches(&only, &again));
}

/* No pattern is empty: the lowest value of each of its lists makes a NID that it matches. */
static struct nid lowest_member(const struct nid_pattern *set)
{
    net_id net = net_make(set->type, (uint16_t)set->numbers.ranges[0].low);
    uint8_t address[16] = {0};

    if (!net_type_is_dotted(set->type))
        return nid_from_small((uint64_t)net << 32 | set->addresses.ranges[0].low);
    for (unsigned place = 0; place < set->address_length; place++) {
        while (!(set->address_sets[place][address[place] / 8] >> address[place] % 8 & 1))
            REQUIRE(++address[place] != 0);
    }
    return nid_make(net, address, MAX(set->address_length, 4));
}

static void check_pattern(const char *text, const struct nid *probe)
{
    struct nid_pattern set = {0};

    if (!accepted(nid_pattern_parse(text, &set))) {
        REQUIRE(!nid_pattern_is_set(&set) && !nid_pattern_matches(&set, probe));
        return;
    }
    struct nid member = lowest_member(&set);

    REQUIRE(strcmp(set.text, text) == 0 && nid_pattern_matches(&set, &member));
    REQUIRE(!nid_pattern_matches(&set, probe) || probe->type == set.type);
}

/* A range that is one pattern expands to NIDs that the pattern matches. */
static void check_range(const char *text)
{
    static struct nid_range range;
    struct nid_pattern set;

    range.count = 0;
    if (nid_range_expand(text, &range))
        return;
    REQUIRE(range.count > 0 && range.count <= NID_RANGE_MAX);
    check_parsed_nid(&range.nids[0]);
    if (nid_pattern_parse(text, &set) || nid_pattern_is_net(&set))
        return;
    for (size_t i = 0; i < range.count; i++)
        REQUIRE(nid_pattern_matches(&set, &range.nids[i]));
}

static void feed_nid(struct input *input)
{
    char *text = strndup((const char *)input->bytes, input->length);
    struct nid nid;
    net_id net;
    net_id again;

    REQUIRE(text);
    if (accepted(nid_parse(text, &nid)))
        check_parsed_nid(&nid);
    if (!net_parse(text, &net))
        REQUIRE(!net_parse(net_text(net).text, &again) && again == net);
    check_range(text);

    take_bytes(input, strlen(text) + 1);
    take_into(input, &nid, sizeof nid);
    check_pattern(text, &nid);
    /* Whatever a peer sends for a NID goes into logs and YAML, so it must print harmlessly. */
    struct nid_text shown = nid_text(&nid);
    REQUIRE(shown.text[strspn(shown.text, "0123456789abcdefghijklmnopqrstuvwxyz.:@<?>")] == '\0');
    if (!nid_parse(shown.text, &nid))
        check_parsed_nid(&nid);
    free(text);
}

const struct target nid_target = {"nid", feed_nid, INPUT_ACCEPTED | INPUT_REFUSED};

/* Ping data. The input is one buffer. */

static const struct ping_interface *find_interface(const struct ping *ping, const struct nid *nid)
{
    for (uint32_t i = 0; i < ping->count; i++) {
        if (nid_equal(&ping->interfaces[i].nid, nid))
            return &ping->interfaces[i];
    }
    return NULL;
}

static bool same_interface(const struct ping_interface *a, const struct ping_interface *b)
{
    if (a->up != b->up || a->has_metadata != b->has_metadata)
        return false;
    return !a->has_metadata || memcmp(a->metadata, b->metadata, sizeof a->metadata) == 0;
}

/* Encoding keeps everything, but for one of two kinds of NID where the buffer has both. */
static void check_ping_round_trip(const struct ping *ping)
{
    static struct ping again;
    uint8_t *bytes = allocate(PING_SIZE_MAX);

    REQUIRE(!ping_decode(bytes, ping_encode(ping, bytes), &again));
    REQUIRE(again.pid == ping->pid && again.sequence == ping->sequence);
    REQUIRE(again.count <= ping->count);
    REQUIRE(!ping->count || nid_equal(&again.interfaces[0].nid, &ping->interfaces[0].nid));
    for (uint32_t i = 0; i < ping->count; i++) {
        const struct ping_interface *interface = &ping->interfaces[i];
        const struct ping_interface *kept = find_interface(&again, &interface->nid);

        if (kept)
            REQUIRE(same_interface(kept, interface));
        else if (again.features & PING_METADATA)
            REQUIRE(nid_is_large(&interface->nid));
        else
            REQUIRE(nid_needs_metadata(&interface->nid) && again.features & PING_PRIMARY_LARGE);
    }
    free(bytes);
}

static void feed_ping(struct input *input)
{
    static struct ping ping;

    if (!accepted(ping_decode(input->bytes, input->length, &ping)))
        return;
    REQUIRE(ping.count <= PING_INTERFACES_MAX);
    for (uint32_t i = 0; i < ping.count; i++) {
        const struct ping_interface *interface = &ping.interfaces[i];

        REQUIRE(find_interface(&ping, &interface->nid) == interface);
        REQUIRE(!nid_is_any(&interface->nid) && interface->nid.type != NET_TYPE_LO);
        REQUIRE(!interface->has_metadata || nid_needs_metadata(&interface->nid));
    }
    check_ping_round_trip(&ping);
}

const struct target ping_target = {"ping", feed_ping, INPUT_ACCEPTED | INPUT_REFUSED};

/*
 * Selftest. The input is a series of messages to one test node. Each has a byte for the seconds
 * that pass, one for its length without trailing zeros, and a list of destinations if asked for.
 */

static uint32_t free_units(void *running)
{
    return UNITS_MAX - *(uint32_t *)running;
}

static void start_test(void *running, struct test *test)
{
    const struct selftest_message *order = &test->spec;

    REQUIRE(!test->running && test_units(order) > 0 && test_units(order) <= free_units(running));
    REQUIRE(order->destination_count <= SELFTEST_DESTINATIONS_MAX);
    REQUIRE(order->test_service == SELFTEST_PING || selftest_length_is_safe(order->bulk.length));
    test->running = test_units(order);
    *(uint32_t *)running += test->running;
    trial.reached |= BULK_SENT;
}

static void stop_test(void *running, struct test *test, enum stop_mode mode)
{
    REQUIRE(test->running);
    if (mode == STOP_DRAIN)
        return;
    *(uint32_t *)running -= test->running;
    test->running = 0;
}

static void check_selftest_round_trip(const struct selftest_message *message)
{
    uint8_t first[SELFTEST_MESSAGE_SIZE];
    uint8_t second[SELFTEST_MESSAGE_SIZE];
    struct selftest_message again;

    selftest_encode(message, first);
    REQUIRE(selftest_decode(first, sizeof first, &again));
    REQUIRE(again.service == message->service && again.is_reply == message->is_reply);
    REQUIRE(again.status == message->status && again.reply_id == message->reply_id);
    REQUIRE(memchr(message->name, 0, sizeof message->name));
    selftest_encode(&again, second);
    REQUIRE(memcmp(first, second, sizeof first) == 0);
}

static void judge(struct rules *rules, const struct selftest_message *request, uint64_t now,
                  struct input *input)
{
    struct selftest_message reply;
    enum rules_result verdict = rules_handle(rules, request, NULL, now, &reply);

    if (verdict == RULES_FETCH_LIST) {
        REQUIRE(request->destination_count <= SELFTEST_DESTINATIONS_MAX);
        size_t size = request->destination_count * SELFTEST_DESTINATION_SIZE;
        uint8_t *list = allocate(size);

        take_into(input, list, size);
        verdict = rules_handle(rules, request, list, now, &reply);
        REQUIRE(verdict != RULES_FETCH_LIST);
        free(list);
    }
    if (verdict == RULES_MOVE_BULK) {
        REQUIRE(selftest_request_is_safe(request));
        trial.reached |= BULK_SERVED;
    }
    REQUIRE(reply.is_reply && reply.service == request->service);
    check_selftest_round_trip(&reply);
}

static void feed_selftest(struct input *input)
{
    uint32_t running = 0;
    struct rules rules = {.runner = {&running, free_units, start_test, stop_test}};
    uint64_t now = 0;

    while (input->length) {
        uint8_t bytes[UINT8_MAX] = {0};
        struct selftest_message message;

        now += take8(input) * UINT64_C(1000);
        uint8_t length = take8(input);
        take_into(input, bytes, length);
        if (!selftest_decode(bytes, MAX(length, SELFTEST_MESSAGE_SIZE), &message)) {
            trial.reached |= INPUT_REFUSED;
            continue;
        }
        check_selftest_round_trip(&message);
        if (!message.is_reply && selftest_request_is_safe(&message))
            trial.reached |= INPUT_ACCEPTED;
        if (!message.is_reply)
            judge(&rules, &message, now, input);
    }
    rules_end_session(&rules);
    REQUIRE(running == 0);
}

const struct target selftest_target = {"selftest", feed_selftest,
                                       INPUT_ACCEPTED | INPUT_REFUSED | BULK_SENT | BULK_SERVED};
