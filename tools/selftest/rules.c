#include "selftest/rules.h"

#include "wire/nid.h"

#include <errno.h>
#include <stdlib.h>

/*
 * A kernel rejects a longer list as invalid. A list between our limit and this is only too large.
 */
#define VALID_DESTINATIONS_MAX (256 * SELFTEST_DESTINATIONS_MAX)

static bool knows_features(const struct selftest_message *request)
{
    return (request->features & ~SELFTEST_BYTE_LENGTHS) == 0;
}

static bool names_no_console(const struct selftest_message *request)
{
    return request->session.nid == SELFTEST_NO_SESSION.nid;
}

static bool in_session(const struct rules *rules, const struct selftest_message *request)
{
    return rules->references && selftest_same_session(rules->session, request->session);
}

static bool is_valid_bulk(const struct selftest_bulk *bulk)
{
    return (bulk->direction == SELFTEST_READ || bulk->direction == SELFTEST_WRITE) &&
           bulk->check >= SELFTEST_CHECK_NONE && bulk->check <= SELFTEST_CHECK_DISCARD;
}

static enum rules_result answer(struct selftest_message *reply, uint32_t status)
{
    reply->status = status;
    return RULES_REPLY;
}

/* Sessions */

void rules_end_session(struct rules *rules)
{
    for (uint32_t i = 0; i < rules->test_count; i++) {
        if (rules->tests[i]->running)
            rules->runner.stop(rules->runner.context, rules->tests[i], STOP_DETACH);
        free(rules->tests[i]);
    }
    rules->references = 0;
    rules->batch_count = 0;
    rules->test_count = 0;
}

void rules_expire(struct rules *rules, uint64_t now)
{
    if (rules->references && now - rules->last_request >= RULES_SESSION_SECONDS * 1000)
        rules_end_session(rules);
}

static enum rules_result make_session(struct rules *rules, const struct selftest_message *request,
                                      uint64_t now, struct selftest_message *reply)
{
    if (names_no_console(request))
        return answer(reply, EINVAL);
    reply->timeout_seconds = RULES_SESSION_SECONDS;
    if (!in_session(rules, request)) {
        if (rules->references && !request->force) {
            memcpy(reply->name, rules->name, sizeof reply->name);
            return answer(reply, EBUSY);
        }
        rules_end_session(rules);
        rules->session = request->session;
        rules->features = request->features;
        rules->began = now;
        memcpy(rules->name, request->name, sizeof rules->name);
    }
    rules->references++;
    return RULES_REPLY;
}

static enum rules_result remove_session(struct rules *rules, const struct selftest_message *request,
                                        struct selftest_message *reply)
{
    if (names_no_console(request))
        return answer(reply, EINVAL);
    if (!in_session(rules, request))
        return answer(reply, rules->references ? EBUSY : ESRCH);
    if (--rules->references == 0)
        rules_end_session(rules);
    return RULES_REPLY;
}

static enum rules_result describe_session(const struct rules *rules, struct selftest_message *reply)
{
    if (!rules->references)
        return answer(reply, ESRCH);
    reply->timeout_seconds = RULES_SESSION_SECONDS;
    memcpy(reply->name, rules->name, sizeof reply->name);
    return RULES_REPLY;
}

/* Batches */

static bool has_batch(const struct rules *rules, uint64_t batch)
{
    for (uint32_t i = 0; i < rules->batch_count; i++)
        if (rules->batches[i] == batch)
            return true;
    return false;
}

struct batch {
    uint32_t count;
    uint32_t running; /* tests */
    uint32_t units;
    struct test *tests[RULES_TESTS_MAX];
};

static void gather_batch(const struct rules *rules, uint64_t id, struct batch *batch)
{
    batch->count = batch->running = batch->units = 0;
    for (uint32_t i = 0; i < rules->test_count; i++) {
        struct test *test = rules->tests[i];
        if (test->spec.batch != id)
            continue;
        batch->tests[batch->count++] = test;
        batch->running += test->running != 0;
        batch->units += test_units(&test->spec);
    }
}

static uint32_t run_batch(const struct runner *runner, const struct batch *batch)
{
    if (batch->running)
        return 0;
    if (batch->units > runner->free_units(runner->context))
        return ENOMEM;
    for (uint32_t i = 0; i < batch->count; i++)
        if (batch->tests[i]->spec.is_client)
            runner->start(runner->context, batch->tests[i]);
    return 0;
}

static enum rules_result control_batch(struct rules *rules, const struct selftest_message *request,
                                       struct selftest_message *reply)
{
    if (!in_session(rules, request))
        return answer(reply, ESRCH);
    if (!has_batch(rules, request->batch))
        return answer(reply, ENOENT);
    struct batch batch;
    gather_batch(rules, request->batch, &batch);
    uint32_t index = request->test_index;
    switch (request->action) {
    case SELFTEST_RUN:
        return answer(reply, run_batch(&rules->runner, &batch));
    case SELFTEST_STOP:
        for (uint32_t i = 0; i < batch.count; i++)
            if (batch.tests[i]->running)
                rules->runner.stop(rules->runner.context, batch.tests[i],
                                   request->force ? STOP_ABORT : STOP_DRAIN);
        return RULES_REPLY;
    case SELFTEST_QUERY:
        if (index > batch.count)
            return answer(reply, index > INT32_MAX ? EINVAL : ENOENT);
        reply->active = index ? batch.tests[index - 1]->running : batch.running;
        return RULES_REPLY;
    default:
        return RULES_DROP;
    }
}

static enum rules_result count_session(const struct rules *rules,
                                       const struct selftest_message *request, uint64_t now,
                                       struct selftest_message *reply)
{
    if (names_no_console(request))
        return answer(reply, EINVAL);
    if (!in_session(rules, request))
        return answer(reply, ESRCH);
    struct selftest_counters *counters = &reply->counters;
    counters->milliseconds = (uint32_t)(now - rules->began);
    for (uint32_t i = 0; i < rules->batch_count; i++) {
        struct batch batch;
        gather_batch(rules, rules->batches[i], &batch);
        counters->running_batches += batch.running != 0;
    }
    for (uint32_t i = 0; i < rules->test_count; i++) {
        const struct test *test = rules->tests[i];
        if (test->spec.test_service == SELFTEST_BRW)
            counters->brw_errors += (uint32_t)test->errors;
        else
            counters->ping_errors += (uint32_t)test->errors;
    }
    return RULES_COUNT;
}

/* Tests */

static bool is_valid_spec(const struct selftest_message *spec)
{
    return spec->loop && spec->concurrency && spec->concurrency <= SELFTEST_CONCURRENCY_MAX &&
           (spec->test_service == SELFTEST_BRW || spec->test_service == SELFTEST_PING) &&
           !names_no_console(spec) && spec->destination_count <= VALID_DESTINATIONS_MAX &&
           (spec->destination_count || !spec->is_client);
}

static uint64_t length_of(const struct selftest_message *spec)
{
    return spec->features & SELFTEST_BYTE_LENGTHS ? spec->bulk.length
                                                  : (uint64_t)spec->bulk.pages * SELFTEST_PAGE_SIZE;
}

/* The offset only places a kernel's buffer, so we have no use for it. */
static bool can_be_client(const struct selftest_message *spec)
{
    return spec->test_service != SELFTEST_BRW ||
           (is_valid_bulk(&spec->bulk) && selftest_length_is_safe(length_of(spec)) &&
            spec->bulk.offset % 8 == 0);
}

/* Makes the batch if it is new. */
static uint32_t admit_test(struct rules *rules, const struct selftest_message *spec)
{
    if (!is_valid_spec(spec))
        return EINVAL;
    if (!in_session(rules, spec))
        return ENOENT;
    if (!has_batch(rules, spec->batch)) {
        if (rules->batch_count == RULES_BATCHES_MAX)
            return ENOMEM;
        rules->batches[rules->batch_count++] = spec->batch;
    }
    struct batch batch;
    gather_batch(rules, spec->batch, &batch);
    if (batch.running)
        return EBUSY;
    if (spec->is_client && !can_be_client(spec))
        return EINVAL;
    if (rules->test_count == RULES_TESTS_MAX || batch.units + test_units(spec) > UNITS_MAX ||
        (spec->is_client && spec->destination_count > SELFTEST_DESTINATIONS_MAX))
        return ENOMEM;
    return 0;
}

static bool read_destinations(struct test *test, const uint8_t *list)
{
    for (uint32_t i = 0; i < test->spec.destination_count; i++) {
        test->destinations[i] = selftest_destination_decode(list + i * SELFTEST_DESTINATION_SIZE);
        struct nid nid = nid_from_small(test->destinations[i].nid);
        if (nid_is_any(&nid) || nid.type == 0)
            return false;
    }
    return true;
}

static enum rules_result add_test(struct rules *rules, const struct selftest_message *spec,
                                  const uint8_t *list, struct selftest_message *reply)
{
    uint32_t status = admit_test(rules, spec);
    if (status)
        return answer(reply, status);
    if (spec->is_client && !list)
        return RULES_FETCH_LIST;
    struct test *test = calloc(1, sizeof *test);
    if (!test)
        return answer(reply, ENOMEM);
    test->spec = *spec;
    test->spec.bulk.length = (uint32_t)length_of(spec);
    if (spec->is_client && !read_destinations(test, list)) {
        free(test);
        return answer(reply, EINVAL);
    }
    rules->tests[rules->test_count++] = test;
    return RULES_REPLY;
}

/* Requests */

static enum rules_result handle_console(struct rules *rules, const struct selftest_message *request,
                                        const uint8_t *list, uint64_t now,
                                        struct selftest_message *reply)
{
    if (request->service == SELFTEST_MAKE_SESSION || request->service == SELFTEST_DEBUG
            ? !knows_features(request)
            : rules->references && request->features != rules->features)
        return answer(reply, EPROTO);
    switch (request->service) {
    case SELFTEST_MAKE_SESSION:
        return make_session(rules, request, now, reply);
    case SELFTEST_REMOVE_SESSION:
        return remove_session(rules, request, reply);
    case SELFTEST_BATCH:
        return control_batch(rules, request, reply);
    case SELFTEST_ADD_TEST:
        return add_test(rules, request, list, reply);
    case SELFTEST_STAT:
        return count_session(rules, request, now, reply);
    default:
        return describe_session(rules, reply);
    }
}

static enum rules_result handle_ping(const struct selftest_message *request,
                                     struct selftest_message *reply)
{
    if (request->ping_magic != SELFTEST_PING_MAGIC)
        return RULES_DROP;
    reply->ping_magic = SELFTEST_PING_MAGIC;
    reply->sequence = request->sequence;
    return answer(reply, knows_features(request) ? 0 : EPROTO);
}

static enum rules_result handle_brw(const struct selftest_message *request,
                                    struct selftest_message *reply)
{
    uint32_t length = request->bulk.length;
    if (!is_valid_bulk(&request->bulk))
        return answer(reply, EINVAL);
    if (!knows_features(request))
        return answer(reply, EPROTO);
    if (!selftest_length_is_safe(length) || (!request->features && length % SELFTEST_PAGE_SIZE))
        return answer(reply, EINVAL);
    return RULES_MOVE_BULK;
}

enum rules_result rules_handle(struct rules *rules, const struct selftest_message *request,
                               const uint8_t *list, uint64_t now, struct selftest_message *reply)
{
    *reply = (struct selftest_message){
        .service = request->service,
        .is_reply = true,
        .version = SELFTEST_VERSION,
        .features = knows_features(request) ? request->features : SELFTEST_BYTE_LENGTHS,
        .session = rules->references ? rules->session : SELFTEST_NO_SESSION,
    };
    if (request->version != SELFTEST_VERSION)
        return answer(reply, EPROTO);
    if (request->service == SELFTEST_PING)
        return handle_ping(request, reply);
    if (request->service == SELFTEST_BRW)
        return handle_brw(request, reply);

    rules_expire(rules, now);
    rules->last_request = now;
    enum rules_result result = handle_console(rules, request, list, now, reply);
    reply->session = rules->references ? rules->session : SELFTEST_NO_SESSION;
    reply->features = rules->references ? rules->features : SELFTEST_BYTE_LENGTHS;
    return result;
}
