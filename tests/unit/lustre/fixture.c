#include "fixture.h"

#include "lib/verify.h"

#include <stdio.h>

struct caller caller;
struct import target;
static struct inode found;
static struct change changes[CHANGES_MAX];

FAKE(pthread_mutex_unlock);

/* With one thread, nothing else would show that a lock was never taken. */
int fake_pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    REQUIRE(pthread_mutex_trylock(mutex) == EBUSY);
    return real_pthread_mutex_unlock(mutex);
}

struct inode *find(const char *path)
{
    MUST(lustre_resolve(&caller, path, true, &found));
    return &found;
}

ssize_t read_checked(struct inode *inode)
{
    static const int marks[] = {0, 65530, 140000, 199995};
    static uint8_t expected[256 << 10], got[sizeof expected];

    for (size_t i = 0; i < ARRAY_LENGTH(marks); i++)
        sprintf((char *)expected + marks[i], "%d", marks[i]);
    memset(got, 0xff, sizeof got);
    ssize_t length = lustre_read(&caller, inode, 0, (struct span){got, sizeof got});

    if (length > 0)
        cr_assert_arr_eq(got, expected, length);
    return length;
}

static void apply_changes(struct answer *answer)
{
    for (const struct change *each = changes; each < changes + CHANGES_MAX; each++) {
        const struct span span = each->buffer == MESSAGE_BUFFERS
                                     ? (struct span){answer->reply.bytes, answer->reply.length}
                                     : answer->reply.buffers[each->buffer];

        if ((each->kind || each->type) && is(answer, each->kind, each->type) &&
            each->offset + 4 <= span.length)
            store_le32(span.bytes + each->offset, (uint32_t)each->value);
    }
}

void change_replies(const struct change list[CHANGES_MAX])
{
    memcpy(changes, list, sizeof changes);
    server.script = apply_changes;
}

void expect_result(size_t row, int64_t result, int64_t expected, const char *words)
{
    cr_expect(result == expected && (!words || strstr(caller.error.text, words)),
              "row %zu gave %jd: %s", row, (intmax_t)result, caller.error.text);
    caller.error.text[0] = 0;
}

void target_begin(enum target_kind kind, unsigned nodes, nanos patience)
{
    static const char *const uuids[] = {"MGS", "rig-MDT0000_UUID", "rig-OST0000_UUID"};
    struct nid_list list = {.count = nodes};

    for (unsigned i = 0; i < nodes; i++) {
        MUST(efalnet_nid_parse("198.18.0.1@tcp", &list.nids[i]));
        list.nids[i].bytes[7] = (uint8_t)(1 + i);
    }
    server_start(patience, NULL);
    import_init(&target, &server.ptlrpc, kind, uuids[kind], &list);
}

void target_end(void)
{
    struct rpc rpc;

    server.script = NULL;
    RPC_INIT(&rpc, &target, RPC_DISCONNECT, BODY_SIZE);
    rpc_call(&rpc, 0, &(struct error){0});
    rpc_free(&rpc);
    disconnect();
}

void connect_plainly(void)
{
    MUST(server_connect(&caller, RECORDED_ADDRESS, NULL));
}

/* It aborts, since Criterion overlooks an assertion in a suite's .fini. */
void disconnect(void)
{
    if (caller.fs)
        lustre_disconnect(caller.fs);
    caller.fs = NULL;
    inode_free(&found);
    REQUIRE(server.in_flight == 0 && cds_list_empty(&server.ptlrpc.active));
}
