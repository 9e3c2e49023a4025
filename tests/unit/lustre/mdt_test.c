/* What a request to an MDT says of its caller, and what each field of the reply becomes. */
#include "fixture.h"

#include "lustre/lock.h"

#include <sys/sysmacros.h>

#define MDT_GETATTR TARGET_MDT, RPC_GETATTR
#define MDT_ENQUEUE TARGET_MDT, RPC_ENQUEUE
#define OST_GETATTR TARGET_OST, RPC_GETATTR

TestSuite(mdt, .init = connect_plainly, .fini = disconnect, .timeout = 30);

static int examine(struct inode *inode)
{
    return lustre_stat(&caller, inode);
}

static int read_all(struct inode *inode)
{
    return (int)read_checked(inode);
}

static int open_and_close(struct inode *inode)
{
    struct open_handle handle;
    int status = lustre_open(&caller, inode, R_OK, &handle);

    if (status == 0)
        lustre_close(&caller, &handle);
    return status;
}

static int list(struct inode *inode)
{
    struct listing listing;
    int status = lustre_list(&caller, inode, &listing);

    cr_expect(status == 0 || (!listing.count && !listing.entries));
    listing_free(&listing);
    return status;
}

static int look_up_missing(struct inode *inode)
{
    return lustre_lookup(&caller, inode, "missing", &(struct inode){0});
}

static int ask_space(struct inode *inode)
{
    (void)inode;
    return lustre_statfs(&caller, &(struct statvfs){0});
}

Test(mdt, a_reply_that_refuses_or_makes_no_sense_fails_the_call)
{
    static const struct {
        int (*call)(struct inode *);
        const char *path;
        struct change changes[2];
        int result;
        const char *words;
    } rows[] = {
        {examine, "tour", {{MDT_GETATTR, STATUS, -ENOENT}}, -ESTALE, "removed"},
        {examine, "tour", {{MDT_GETATTR, LENGTH_OF(1), 215}}, -EPROTO, "malformed reply"},
        {examine, "tour", {{MDT_GETATTR, 1, MDT_MODE, 0755}}, -EPROTO, "malformed inode"},
        {examine, "tour", {{MDT_GETATTR, 1, MDT_VALID, VALID_ID}}, -EPROTO, "malformed inode"},
        {examine, "tour", {{MDT_GETATTR, 1, MDT_SIZE + 4, INT32_MIN}}, -EPROTO, "malformed inode"},
        {examine,
         "tour",
         {{MDT_GETATTR, 1, MDT_SIZE + 4, INT32_MAX}, {MDT_GETATTR, 1, MDT_SIZE, -1}},
         0,
         NULL},
        {examine,
         "tour",
         {{MDT_GETATTR, 1, MDT_VALID + 4, VALID_ACL >> 32}, {MDT_GETATTR, 1, MDT_ACL_SIZE, 1}},
         -EPROTO,
         "malformed inode"},
        {examine,
         "tour",
         {{MDT_GETATTR, 1, MDT_VALID + 4, 0}, {MDT_GETATTR, 1, MDT_ACL_SIZE, 1}},
         0,
         NULL},
        {examine,
         "tour",
         {{MDT_GETATTR, 1, MDT_VALID, VALID_SIZE}, {MDT_GETATTR, 1, MDT_FLAGS, 0x800000}},
         0,
         NULL},
        {examine,
         "tour",
         {{MDT_GETATTR, 1, MDT_VALID + 4, 0}, {MDT_GETATTR, 1, MDT_LAYOUT_SIZE, 1}},
         0,
         NULL},
        {examine, "tour/plain", {{OST_GETATTR, 1, 0, 0}}, -EPROTO, "malformed size"},
        {examine, "tour/plain", {{OST_GETATTR, 1, 36, INT32_MIN}}, -EPROTO, "impossible size"},
        {examine,
         "tour/plain",
         {{OST_GETATTR, 1, 36, INT32_MAX}, {OST_GETATTR, 1, 32, -1}},
         0,
         NULL},
        {examine, "tour/striped", {{OST_GETATTR, STATUS, -ENOENT}}, -EIO, "lost an object"},
        {examine, "tour/composite", {{MDT_ENQUEUE, 2, MDT_VALID, VALID_ID}}, -EIO, "the size of"},
        {examine, "tour/composite", {{MDT_ENQUEUE, STATUS, -EPERM}}, -EPERM, "request 101"},
        {read_all, "tour", {{0}}, -EINVAL, "not a regular file"},
        {read_all, "tour/plain", {{TARGET_OST, RPC_READ, STATUS, 1}}, -EIO, "checksum 3 times"},
        {read_all, "tour/plain", {{MDT_GETATTR, 1, MDT_MODE, S_IFLNK}}, -ESTALE, "another type"},
        {read_all, "tour/plain", {{MDT_GETATTR, 1, MDT_MODE, S_IFREG}}, FILE_SIZE, NULL},
        {open_and_close, "tour", {{MDT_ENQUEUE, 1, LOCK_RESULT, -ENOENT}}, -ESTALE, "removed"},
        {open_and_close, "tour", {{MDT_ENQUEUE, 1, LOCK_DISPOSITION, 0x24}}, -ESTALE, "removed"},
        {open_and_close, "tour", {{MDT_ENQUEUE, 1, LOCK_DISPOSITION, 0x3}}, -EPROTO, "malformed"},
        {open_and_close, "tour", {{MDT_ENQUEUE, 1, LOCK_RESULT, 1}}, -EIO, "status 1"},
        {open_and_close, "tour", {{MDT_ENQUEUE, LENGTH_OF(2), 215}}, -EPROTO, "malformed"},
        {list, "tour", {{MDT_ENQUEUE, 1, LOCK_RESULT, -EACCES}}, -EACCES, "denied"},
        {list, "tour", {{TARGET_MDT, RPC_READPAGE, STATUS, -EPERM}}, -EPERM, "request 37"},
        {list, "tour", {{MDT_GETATTR, STATUS, -ENOENT}}, -ESTALE, "removed"},
        {list, "tour/plain", {{0}}, -ENOTDIR, "Not a directory"},
        {look_up_missing, "tour/plain", {{0}}, -ENOTDIR, "Not a directory"},
        {look_up_missing, "tour", {{MDT_GETATTR, STATUS, -ENOENT}}, -ESTALE, "removed"},
        {look_up_missing,
         "tour",
         {{TARGET_MDT, RPC_GETATTR_NAME, STATUS, -EACCES}},
         -EACCES,
         "denied"},
        {ask_space, "", {{TARGET_MDT, RPC_STATFS, STATUS, -EPERM}}, -EPERM, "request 41"},
        {ask_space, "", {{TARGET_MDT, RPC_STATFS, STATUS, 1}}, 0, NULL},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        server.script = NULL;
        struct inode *inode = find(rows[i].path);

        CHANGE(rows[i].changes[0], rows[i].changes[1]);
        expect_result(i, rows[i].call(inode), rows[i].result, rows[i].words);
    }
}

Test(mdt, each_attribute_reaches_stat)
{
    struct inode *inode = find("tour");

    CHANGE({MDT_GETATTR, 1, MDT_UID, 11}, {MDT_GETATTR, 1, MDT_GID, 12},
           {MDT_GETATTR, 1, MDT_ATIME, 13}, {MDT_GETATTR, 1, MDT_MTIME, 14},
           {MDT_GETATTR, 1, MDT_CTIME, 15}, {MDT_GETATTR, 1, MDT_BLOCKS, 16},
           {MDT_GETATTR, 1, MDT_SIZE, 17}, {MDT_GETATTR, 1, MDT_DEVICE, 0x11203});
    MUST(lustre_stat(&caller, inode));
    const struct stat stat = inode_stat(inode);

    cr_assert(stat.st_uid == 11 && stat.st_gid == 12 && stat.st_atime == 13 &&
              stat.st_mtime == 14 && stat.st_ctime == 15 && stat.st_blocks == 16 &&
              stat.st_size == 17 && stat.st_rdev == makedev(0x12, 3) && stat.st_nlink == 3 &&
              stat.st_blksize == 1 << 20);
    cr_assert_eq(fid_inode_number((struct fid){UINT32_MAX, 5}), UINT32_MAX);
    cr_assert_eq(fid_inode_number((struct fid){0x200000007, 1}), 144115188193296385);
    cr_assert_eq(fid_inode_number((struct fid){0x30000000001, 2}), 0x1030002);
}

Test(mdt, a_file_has_the_blocks_of_all_its_objects_and_the_latest_of_their_times)
{
    struct inode *inode = find("tour/composite");

    for (unsigned on_mdt = 0; on_mdt < 2; on_mdt++) {
        int64_t of_mdt = INT32_MAX - 20 + 10 * on_mdt, of_osts = INT32_MAX - 15;

        CHANGE({MDT_ENQUEUE, 2, MDT_ATIME, of_mdt}, {MDT_ENQUEUE, 2, MDT_MTIME, of_mdt + 1},
               {MDT_ENQUEUE, 2, MDT_CTIME, of_mdt + 2}, {MDT_ENQUEUE, 2, MDT_DOM_BLOCKS, 100},
               {OST_GETATTR, 1, 48, of_osts}, {OST_GETATTR, 1, 40, of_osts + 1},
               {OST_GETATTR, 1, 56, of_osts + 2}, {OST_GETATTR, 1, 64, 7});
        MUST(lustre_stat(&caller, inode));
        cr_assert_eq(inode->atime, MAX(of_mdt, of_osts));
        cr_assert(inode->mtime == inode->atime + 1 && inode->ctime == inode->atime + 2);
        cr_assert_eq(inode->blocks, 114);
    }
    CHANGE({MDT_ENQUEUE, 2, MDT_DOM_SIZE, 99}, {OST_GETATTR, 1, 32, 0});
    MUST(lustre_stat(&caller, inode));
    cr_assert(inode->size == 99 && !inode->has_unversioned_data);
    CHANGE({OST_GETATTR, 1, 176, 1});
    MUST(lustre_stat(&caller, inode));
    cr_assert_not(inode->has_unversioned_data);
}

Test(mdt, each_figure_reaches_statfs)
{
    struct statvfs space = {0};

    CHANGE({TARGET_MDT, RPC_STATFS, 1, 8, 1}, {TARGET_MDT, RPC_STATFS, 1, 16, 2},
           {TARGET_MDT, RPC_STATFS, 1, 24, 3}, {TARGET_MDT, RPC_STATFS, 1, 32, 4},
           {TARGET_MDT, RPC_STATFS, 1, 40, 5}, {TARGET_MDT, RPC_STATFS, 1, 88, 6});
    MUST(lustre_statfs(&caller, &space));
    cr_assert(space.f_blocks == 1 && space.f_bfree == 2 && space.f_bavail == 3 &&
              space.f_files == 4 && space.f_ffree == 5 && space.f_bsize == 6 &&
              space.f_frsize == 6 && space.f_namemax == NAME_MAX);
}

/* Group 5 owns the file and has no right, 6 may execute, 7 may read, and so may user 8. */
static uint8_t acl[] = {2,   0,   0, 0, 2, 0, 4, 0, 8, 0, 0, 0, 4, 0, 0, 0, 255, 255,
                        255, 255, 8, 0, 1, 0, 6, 0, 0, 0, 8, 0, 4, 0, 7, 0, 0,   0};

Test(mdt, the_group_that_travels_has_the_right_or_else_is_one_that_denies_it)
{
    static const struct {
        gid_t groups[3];
        int right;
        uint32_t with_acl, without;
    } rows[] = {{{5, 6, 7}, R_OK, 7, 5},
                {{5, 6, 7}, X_OK, 6, 5},
                {{9, 9, 5}, R_OK, 5, 5},
                {{6, 8, 9}, R_OK, 6, NO_GROUP},
                {{8, 9, 9}, R_OK, NO_GROUP, NO_GROUP}};
    uint8_t open_to_owners[sizeof acl];

    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        const struct caller user = {.groups = rows[i].groups, .group_count = 3};
        const struct inode inode = {.gid = 5, .acl = {acl, sizeof acl}};

        cr_expect_eq(caller_group(&user, &inode, rows[i].right), rows[i].with_acl, "row %zu", i);
        cr_expect_eq(caller_group(&user, &(struct inode){.gid = 5}, R_OK), rows[i].without);
    }
    memcpy(open_to_owners, acl, sizeof acl);
    open_to_owners[14] = R_OK;
    cr_assert_eq(caller_group(&(struct caller){.groups = (gid_t[]){5, 6}, .group_count = 2},
                              &(struct inode){.gid = 5, .acl = {open_to_owners, sizeof acl}}, R_OK),
                 5);
}

/* The recording is root's, so the requests of this user are all refused. */
Test(mdt, a_request_names_its_caller_and_the_right_that_it_needs)
{
    struct inode file = *find("tour/mirrored"), directory;
    struct open_handle handle;

    file.layout = (struct span){0};
    file.acl = (struct span){acl, sizeof acl};
    directory = file;
    directory.mode = S_IFDIR;
    caller = (struct caller){caller.fs, 1000, 100, (gid_t[]){6, 7}, .group_count = 2};
    for (unsigned executes = 0; executes < 2; executes++) {
        cr_assert_lt(lustre_open(&caller, &file, executes ? X_OK : R_OK, &handle), 0);
        const uint8_t *record = server_last(RPC_ENQUEUE, 3);

        cr_assert(load_le32(record + 4) == 0 && load_le32(record + 8) == 1000 &&
                  load_le32(record + 16) == 100 && load_le32(record + 24) == 7 - executes);
        cr_assert_eq(load_le32(record + 120), executes ? 0x800005 : 0x800001);
    }
    cr_assert_lt(look_up_missing(&directory), 0);
    const uint8_t *body = server_last(RPC_GETATTR_NAME, 1);

    cr_assert(load_le32(body + MDT_UID) == 1000 && load_le32(body + MDT_FSUID) == 1000 &&
              load_le32(body + MDT_GID) == 100 && load_le32(body + MDT_FSGID) == 100 &&
              load_le32(body + MDT_CAPABILITIES) == 0 && load_le32(body + MDT_GROUP) == 6);
    file.mode = S_IFIFO;
    FAILS(open_and_close(&file), -EINVAL, "neither");
}

static uint64_t locks, files; /* the sums of the handles that the servers hold for us */

static void keep_accounts(struct answer *answer)
{
    static uint64_t exports[TARGET_KINDS], lock_cookie, handle;
    const struct rpc *rpc = answer->rpc;
    const uint8_t *body = rpc_buffer(rpc, 0);
    enum target_kind kind = rpc->import->kind;

    cr_assert_eq(load_le64(body + BODY_BULK_BITS), rpc->bulk.length ? rpc->xid : 0);
    if (rpc->type == RPC_CONNECT)
        store_le64(reply_buffer(answer, 0) + BODY_HANDLE, exports[kind] = 100 + kind);
    else
        cr_assert_eq(load_le64(body + BODY_HANDLE), exports[kind]);
    if (is(answer, MDT_ENQUEUE)) {
        cr_assert_gt(load_le64(rpc_buffer(rpc, 1) + LOCK_HANDLE), lock_cookie);
        lock_cookie = load_le64(rpc_buffer(rpc, 1) + LOCK_HANDLE);
    }
    if (rpc->type == RPC_ENQUEUE && !load_le32(reply_buffer(answer, 0) + BODY_STATUS)) {
        store_le64(reply_buffer(answer, 1) + LOCK_HANDLE, ++handle);
        locks += handle;
    }
    if (is(answer, MDT_ENQUEUE) && load_le64(rpc_buffer(rpc, 2)) == 1) { /* an open */
        store_le64(reply_buffer(answer, 2) + MDT_HANDLE, ++handle);
        files += handle;
    }
    if (rpc->type == RPC_CANCEL && load_le32(rpc_buffer(rpc, 1) + LOCK_COUNT) == 1)
        locks -= load_le64(rpc_buffer(rpc, 1) + LOCK_HANDLE);
    if (rpc->type == RPC_CLOSE)
        files -= load_le64(rpc_buffer(rpc, 1));
}

Test(mdt, every_lock_open_file_and_connection_is_given_back_by_its_handle)
{
    disconnect();
    MUST(server_connect(&caller, RECORDED_ADDRESS, keep_accounts));
    cr_assert_eq(tour(&caller), 0, "%s", caller.error.text);
    cr_assert(locks == 0 && files == 0);
    disconnect();
    cr_assert_eq(server.sent[RPC_DISCONNECT], server.sent[RPC_CONNECT]);
}

static int range_error;

/* Each range has 16 sequences. Those from 0x300000000 are on MDT 1. */
static void give_range(struct answer *answer)
{
    uint8_t range[24] = {0};

    if (answer->rpc->type != RPC_FLD_QUERY)
        return;
    uint64_t start = load_le64(rpc_buffer(answer->rpc, 2)) / 16 * 16 + range_error;

    store_le64(range, start);
    store_le64(range + 8, start + 16);
    store_le32(range + 16, start >= 0x300000000);
    answer_replace(answer, (struct span){range, sizeof range}, (struct span){0});
}

Test(mdt, a_fid_is_checked_and_its_range_is_asked_for_once)
{
    static const struct {
        uint64_t sequence;
        int range_error, result;
        unsigned queries;
        const char *words;
    } rows[] = {
        {11, 0, -EPROTO, 0, "no file can have"},
        {12, 0, 0, 0, NULL},
        {UINT32_MAX, 0, 0, 0, NULL},
        {0x100000000, 0, -EPROTO, 0, "no file can have"},
        {0x200000000, 0, 0, 0, NULL},
        {0x2000003ff, 0, 0, 0, NULL},
        {0x200000400, 1, -EPROTO, 1, "range of sequences"},
        {0x200000400, -16, -EPROTO, 1, "range of sequences"},
        {0x200000400, 0, 0, 1, NULL},
        {0x200000410, 0, 0, 1, NULL},
        {0x300000000, 0, -EIO, 1, "rig-MDT0001 is inactive"},
        {0x30000000f, 0, -EIO, 0, "rig-MDT0001 is inactive"},
        {0x200000400, 0, 0, 0, NULL},
        {0x20000041f, 0, 0, 0, NULL},
    };
    struct import *mdt;

    server.script = give_range;
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        range_error = rows[i].range_error;
        server.sent[RPC_FLD_QUERY] = 0;
        expect_result(i, lustre_mdt_of(&caller, (struct fid){rows[i].sequence, 1}, &mdt),
                      rows[i].result, rows[i].words);
        cr_expect_eq(server.sent[RPC_FLD_QUERY], rows[i].queries, "row %zu", i);
    }
}

Test(mdt, a_fid_that_no_file_can_have_is_never_sent)
{
    struct inode inode = {.mode = S_IFDIR, .size = 1};
    char text[PATH_MAX];

    FAILS(examine(&inode), -EPROTO, "no file can have");
    FAILS(list(&inode), -EPROTO, "no file can have");
    FAILS(look_up_missing(&inode), -EPROTO, "no file can have");
    FAILS(lustre_default_acl(&caller, &inode, &inode.acl), -EPROTO, "no file can have");
    inode.mode = S_IFLNK;
    FAILS(lustre_readlink(&caller, &inode, text), -EPROTO, "no file can have");
    cr_assert_eq(server.unknown, 0);
}

Test(mdt, a_target_that_cannot_be_sought_is_an_io_error_unless_the_search_was_interrupted)
{
    struct import *ost;

    FAILS(lustre_import(&caller, TARGET_OST, 0x10000, &ost), -EIO, "OST10000 is inactive");
    cr_assert_eq(server.sent[RPC_LOG_OPEN], 1);
    CHANGE({TARGET_MGS, RPC_LOG_OPEN, STATUS, -EINTR});
    FAILS(lustre_import(&caller, TARGET_OST, 0xffff, &ost), -EINTR, "MGS");
    CHANGE({TARGET_MGS, RPC_LOG_OPEN, STATUS, -EPERM});
    FAILS(lustre_import(&caller, TARGET_OST, 0xffff, &ost), -EIO, "request 501");
}

static size_t bytes_cut;

static void give_value(struct answer *answer)
{
    static char value[PATH_MAX];
    uint8_t body[MDT_BODY_SIZE] = {0};

    if (!is(answer, MDT_GETATTR))
        return;
    memset(value, 'a', sizeof value - 1);
    answer_replace(answer, (struct span){body, sizeof body},
                   (struct span){(uint8_t *)value, sizeof value - bytes_cut});
}

Test(mdt, a_links_target_must_have_the_links_size)
{
    struct inode link = {.fid = lustre_root(caller.fs), .mode = S_IFREG, .size = PATH_MAX - 1};
    char text[PATH_MAX];

    server.script = give_value;
    FAILS(lustre_readlink(&caller, &link, text), -EINVAL, "not a valid");
    link.mode = S_IFLNK;
    memset(text, 'b', sizeof text);
    MUST(lustre_readlink(&caller, &link, text));
    cr_assert_eq(strnlen(text, sizeof text), PATH_MAX - 1);
    cr_assert(load_le32(server_last(RPC_GETATTR, 1) + MDT_LAYOUT_SIZE) == PATH_MAX &&
              load_le64(server_last(RPC_GETATTR, 1) + MDT_VALID) == 0x40001);
    bytes_cut = 1; /* no zero ends it */
    FAILS(lustre_readlink(&caller, &link, text), -EPROTO, "malformed symbolic link");
    link.size = 5;
    FAILS(lustre_readlink(&caller, &link, text), -EPROTO, "malformed symbolic link");
    for (link.size = 0; link.size <= PATH_MAX; link.size += PATH_MAX)
        FAILS(lustre_readlink(&caller, &link, text), -EINVAL, "not a valid");
}

Test(mdt, a_default_acl_is_asked_for_by_name_and_a_server_may_have_none)
{
    const struct inode *directory = find("tour");
    struct span value = {acl, 1};

    CHANGE({TARGET_MDT, RPC_GETXATTR, STATUS, -EOPNOTSUPP});
    cr_assert(lustre_default_acl(&caller, directory, &value) == 0 && !value.length);
    const uint8_t *body = server_last(RPC_GETXATTR, 1);

    cr_assert(fids_equal(load_fid(body), directory->fid) &&
              load_le64(body + MDT_VALID) == (VALID_ID | VALID_XATTR) &&
              load_le32(body + MDT_LAYOUT_SIZE) == XATTR_SIZE_MAX);
    cr_assert_str_eq((const char *)server_last(RPC_GETXATTR, 3), DEFAULT_ACL_ATTRIBUTE);
    CHANGE({TARGET_MDT, RPC_GETXATTR, STATUS, -EACCES});
    FAILS(lustre_default_acl(&caller, directory, &value), -EACCES, "denied");
}

Test(mdt, an_entry_on_another_mdt_is_examined_there)
{
    CHANGE({TARGET_MDT, RPC_GETATTR_NAME, 1, MDT_VALID + 4, VALID_REMOTE >> 32},
           {TARGET_MDT, RPC_GETATTR_NAME, 1, MDT_MODE, 0});
    cr_assert(S_ISDIR(find("tour")->mode));
}
