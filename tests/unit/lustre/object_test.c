/* Reading from objects whose every byte is 'x', and what a read does when things change. */
#include "fixture.h"

#include "lustre/lock.h"
#include "lustre/object.h"

#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>

#define MIB (1U << 20)

TestSuite(object, .init = connect_plainly, .fini = disconnect, .timeout = 30);

static uint8_t bytes[2 * MIB];
static uint64_t object_size;

static void serve_object(struct answer *answer)
{
    const struct rpc *rpc = answer->rpc;
    uint8_t obdo[208] = {0};

    if (is(answer, TARGET_OST, RPC_GETATTR))
        store_le64(reply_buffer(answer, 1) + 32, object_size);
    if (rpc->type != RPC_READ)
        return;
    uint64_t offset = load_le64(rpc_buffer(rpc, 3));
    size_t length = MIN(rpc->bulk.length, object_size - MIN(offset, object_size));
    uint8_t *data = memset(realloc(answer->bulk.bytes, length + 1), 'x', length);
    bool is_adler = load_le32(rpc_buffer(rpc, 1) + 96) >> 12 == CHECKSUM_ADLER;

    cr_assert_eq(offset / MIB, (offset + rpc->bulk.length - 1) / MIB);
    store_le32(obdo + 100, is_adler ? isal_adler32(1, data, length)
                                    : ~crc32_iscsi(data, (int)length, UINT32_MAX));
    answer_replace(answer, (struct span){obdo, sizeof obdo}, (struct span){0});
    store_le32(reply_buffer(answer, 0) + BODY_STATUS, (uint32_t)length);
    answer->bulk = (struct span){data, length};
    answer->is_bulk_lost = false;
}

static size_t count_leading(const uint8_t *from, uint8_t value)
{
    size_t count = 0;

    while (from + count < bytes + sizeof bytes && from[count] == value)
        count++;
    return count;
}

Test(object, a_read_is_cut_at_each_mib_and_zeros_fill_what_no_object_has)
{
    static const uint8_t id[24] = {1};
    static const struct component components[] = {{COMPONENT_ON_OSTS, 0, 2 * MIB, 65536, 1, id},
                                                  {COMPONENT_EMPTY, 2 * MIB, 3 * MIB, 0, 0, NULL}};
    static const struct {
        uint64_t object_size, offset, length;
        int result;
        unsigned data, requests;
    } rows[] = {
        {2 * MIB, MIB - 10, 30, 0, 30, 2},       {2 * MIB, 0, MIB, 0, MIB, 1},
        {MIB - 1, MIB - 10, 10, 1, 9, 1},        {MIB - 5, MIB - 10, 30, 1, 5, 2},
        {2 * MIB, 2 * MIB - 10, 30, 1, 10, 1},   {2 * MIB, 3 * MIB - 10, 10, 1, 0, 0},
        {2 * MIB, 3 * MIB - 10, 11, -EIO, 0, 0},
    };
    const struct object_access access = {&caller, {0}, &(struct mirror){components, 2}, true};

    server.script = serve_object;
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        object_size = rows[i].object_size;
        server.sent[RPC_READ] = 0;
        memset(bytes, 0xff, rows[i].length + 1);
        expect_result(i,
                      objects_read(&access, rows[i].offset, (struct span){bytes, rows[i].length}),
                      rows[i].result, NULL);
        cr_expect(count_leading(bytes, 'x') == rows[i].data &&
                      server.sent[RPC_READ] == rows[i].requests,
                  "row %zu", i);
        if (rows[i].result >= 0)
            cr_expect_eq(count_leading(bytes + rows[i].data, 0), rows[i].length - rows[i].data);
    }
}

Test(object, only_a_read_that_passes_the_known_size_or_meets_zeros_asks_for_the_size)
{
    static const struct {
        uint64_t object_size, offset, length;
        int result;
        unsigned getattrs; /* one confirms the layout, and two more bring the size */
    } rows[] = {{100, 0, 100, 100, 1}, {100, 100, 0, 0, 0},   {100, 90, 11, 10, 3},
                {100, 100, 1, 0, 2},   {200, 150, 10, 10, 3}, {200, 300, 0, 0, 2}};
    struct inode *inode = find("tour/plain");

    server.script = serve_object;
    object_size = 100;
    MUST(lustre_complete(&caller, inode));
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        object_size = rows[i].object_size;
        server.sent[RPC_GETATTR] = 0;
        expect_result(
            i, lustre_read(&caller, inode, rows[i].offset, (struct span){bytes, rows[i].length}),
            rows[i].result, NULL);
        cr_expect_eq(server.sent[RPC_GETATTR], rows[i].getattrs, "row %zu", i);
    }
    object_size = 50;
    cr_assert_eq(lustre_read(&caller, inode, 100, (struct span){bytes, 10}), 0);
}

static unsigned migrations;

/* The objects are gone until the layout has changed that often. */
static void migrate(struct answer *answer)
{
    if (is(answer, TARGET_OST, RPC_GETATTR) && migrations)
        answer_fail(answer, -ENOENT);
    if (is(answer, TARGET_MDT, RPC_GETATTR))
        reply_buffer(answer, 2)[30] = (uint8_t)(100 + migrations--); /* the generation */
}

Test(object, a_size_is_sought_in_up_to_10_layouts)
{
    struct inode *inode = find("tour/plain");

    server.script = migrate;
    migrations = 10;
    FAILS(lustre_complete(&caller, inode), -EIO, "changed 10 times");
    migrations = 9;
    MUST(lustre_complete(&caller, inode));
    cr_assert(inode->has_size && inode->size == FILE_SIZE);
}

Test(object, a_new_layout_may_bring_the_size_from_the_mdt)
{
    struct inode *inode = find("tour/mirrored");

    inode->has_size = false;
    inode->layout.bytes[8]++; /* the generation */
    CHANGE({TARGET_OST, RPC_GETATTR, STATUS, -ENOENT});
    MUST(lustre_complete(&caller, inode));
    cr_assert(inode->size == FILE_SIZE && inode->size_is_mdts);
}

Test(object, an_interrupt_is_not_followed_by_another_mirror_or_a_question_to_the_mdt)
{
    struct inode *inode = find("tour/mirrored");

    MUST(lustre_complete(&caller, inode));
    CHANGE({TARGET_OST, RPC_READ, STATUS, -EINTR}, {TARGET_OST, RPC_GETATTR, STATUS, -EINTR});
    server.sent[RPC_GETATTR] = 0;
    cr_assert_eq(lustre_read(&caller, inode, 0, (struct span){bytes, FILE_SIZE}), -EINTR);
    cr_assert(server.sent[RPC_READ] == 1 && server.sent[RPC_GETATTR] == 0);
    cr_assert_eq(file_complete(&caller, inode), -EINTR);
    cr_assert_eq(server.sent[RPC_GETATTR], 1);
}

Test(object, the_first_mirror_that_answers_is_the_only_one_asked)
{
    cr_assert_eq(read_checked(find("tour/mirrored")), FILE_SIZE);
    cr_assert_eq(server.sent[RPC_READ], 1);
}

Test(object, a_lock_names_an_old_object_by_its_number)
{
    static const struct fid rows[][2] = {
        {{0x100000000, 7}, {7, 0}},           {{0x1ffffffff, 7}, {0xffff00000007, 0}},
        {{0xffffffff, 7}, {0xffffffff, 7}},   {{0x200000000, 7}, {0x200000000, 7}},
        {{0x100000005, 0}, {0x100000005, 0}},
    };
    struct inode *inode = find("tour/plain");
    struct watch watch = {0};

    inode->has_unversioned_data = true;
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        store_fid(inode->layout.bytes + 32, rows[i][0]);
        MUST(watch_renew(&caller, inode, &watch));
        cr_expect(fids_equal(load_fid(server_last(RPC_ENQUEUE, 1) + LOCK_RESOURCE), rows[i][1]),
                  "row %zu", i);
    }
    watch_end(&watch);
}

Test(object, a_watch_that_cannot_lock_every_object_fails_and_keeps_no_lock)
{
    struct inode *inode = find("tour/striped");
    struct watch watch = {0};

    inode->has_unversioned_data = true;
    store_le32(inode->layout.bytes + 32 + 24 + 20, 7); /* the second object's OST */
    FAILS(watch_renew(&caller, inode, &watch), -EIO, "OST0007");
    cr_assert(server.sent[RPC_ENQUEUE] == 1 && server.sent[RPC_CANCEL] == 1 && !watch.is_begun);
    inode->layout.length = 1;
    FAILS(watch_renew(&caller, inode, &watch), -EPROTO, "malformed");
    inode->size_is_mdts = true;
    inode->version = 0;
    cr_assert_eq(watch_renew(&caller, inode, &watch), 0);
    cr_assert_eq(watch_renew(&caller, inode, &watch), 1);
}
