/* Names, attributes and data: as the real server gave them, and as a script changes them. */
#include "fixture.h"

#include "lustre/layout.h"
#include "lustre/lock.h"
#include "lustre/name_hash.h"

TestSuite(files, .init = connect_plainly, .fini = disconnect, .timeout = 30);

static unsigned times; /* for which a script is still to act */
static struct fid second_stripe;
static uint32_t hash_field;

Test(files, every_request_is_one_that_the_real_server_took)
{
    cr_assert_eq(tour(&caller), 0, "%s", caller.error.text);
    cr_assert_eq(server.unknown, 0);
    cr_assert_gt(server.sent[RPC_CANCEL], 0);
}

Test(files, each_layout_gives_the_same_bytes)
{
    static const char *const paths[] = {"tour/plain",     "tour/striped",  "tour/overstriped",
                                        "tour/composite", "tour/mirrored", "tour/stale"};

    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++)
        cr_assert_eq(read_checked(find(paths[i])), FILE_SIZE, "%s: %s", paths[i],
                     caller.error.text);
    cr_assert_eq(read_checked(find("/tour/./directory/../directory//empty")), 0);
}

Test(files, a_listing_is_sorted_and_has_types)
{
    struct listing listing;

    MUST(lustre_list(&caller, find("tour"), &listing));
    cr_assert_eq(listing.count, 7);
    cr_assert_str_eq(listing.entries[0].name, "composite");
    cr_assert_str_eq(listing.entries[6].name, "striped");
    cr_assert(S_ISREG(listing.entries[0].type) && S_ISDIR(listing.entries[1].type));
    listing_free(&listing);
}

Test(files, a_bad_path_is_refused)
{
    struct inode inode = {0};
    char name[400] = "";

    FAILS(lustre_resolve(&caller, "tour/missing", true, &inode), -ENOENT, "No such");
    FAILS(lustre_resolve(&caller, "tour/plain/", true, &inode), -ENOTDIR, "Not a dir");
    FAILS(lustre_resolve(&caller, "tour/../..", true, &inode), -EXDEV, "leads out");
    FAILS(lustre_resolve(&caller, memset(name, 'a', 399), true, &inode), -ENAMETOOLONG, "too long");
    cr_assert_eq(server.unknown, 0);
}

Test(files, addresses)
{
    struct lustre_address address;

    MUST(lustre_parse_address("2001:db8::1@tcp,10.0.0.1@tcp1:10.0.0.2@tcp:/fs/a:/b", &address,
                              &caller.error));
    cr_assert_eq(address.mgs.count, 3);
    cr_assert_str_eq(address.fsname, "fs");
    cr_assert_str_eq(address.path, "/a:/b");
    MUST(lustre_parse_address("0@lo,0@lo:/eight_-8", &address, &caller.error));
    cr_assert(address.mgs.count == 1 && !*address.path);
    FAILS(lustre_parse_address("0@lo:/", &address, &caller.error), -EINVAL, "1 to 8");
    FAILS(lustre_parse_address("0@lo:/a.b", &address, &caller.error), -EINVAL, "1 to 8");
    FAILS(lustre_parse_address("0@lo,:/fs", &address, &caller.error), -EINVAL, "'' is not a NID");
    FAILS(lustre_parse_address("0@nonet:/fs", &address, &caller.error), -EINVAL, "nonet");
    FAILS(lustre_parse_address("/mnt/fs", &address, &caller.error), -EINVAL, "MGSNID");
    FAILS(lustre_parse_address("10.0.0.1:/fs", &address, &caller.error), -EINVAL, "not a NID");
    FAILS(lustre_parse_address("0@lo:/ninechars", &address, &caller.error), -EINVAL, "1 to 8");
}

static void damage_data(struct answer *answer)
{
    answer->is_bulk_late = true; /* so that the bulk of the last attempt could pass for it */
    if (answer->rpc->type == RPC_READ && times && times--)
        answer->bulk.bytes[100] ^= 1;
}

Test(files, damaged_data_is_read_again_and_never_returned)
{
    server.script = damage_data;
    times = 2;
    cr_assert_eq(read_checked(find("tour/plain")), FILE_SIZE);
    times = 3;
    FAILS(read_checked(find("tour/plain")), -EIO, "checksum");
}

static void lose_objects(struct answer *answer)
{
    if (answer->rpc->type == RPC_READ)
        answer_fail(answer, -ENOENT);
}

Test(files, a_lost_object_is_not_a_hole)
{
    server.script = lose_objects;
    FAILS(read_checked(find("tour/striped")), -EIO, "lost an object");
}

static void migrate_during_read(struct answer *answer)
{
    if (is(answer, TARGET_MDT, RPC_GETATTR))
        reply_buffer(answer, 2)[30] = (uint8_t)MIN(server.sent[RPC_READ], times); /* generation */
}

Test(files, data_counts_only_if_the_layout_has_stayed)
{
    struct inode *inode = find("tour/plain");

    server.script = migrate_during_read;
    times = 2;
    cr_assert_eq(read_checked(inode), FILE_SIZE);
    cr_assert_eq(server.sent[RPC_READ], 3);
    times = 100;
    FAILS(read_checked(inode), -EIO, "layout changed");
    cr_assert_eq(server.sent[RPC_READ], 3 + 10);
}

static void truncate_during_read(struct answer *answer)
{
    if (is(answer, TARGET_OST, RPC_GETATTR) && server.sent[RPC_READ])
        store_le64(reply_buffer(answer, 1) + 32, 100);
}

Test(files, zeros_count_only_below_a_later_size)
{
    struct inode *inode = find("tour/striped");

    server.script = truncate_during_read;
    cr_assert_eq(read_checked(inode), 65536 + 100);
}

static void overwrite(struct answer *answer)
{
    if (is(answer, TARGET_OST, RPC_GETATTR))
        reply_buffer(answer, 1)[176]++; /* the data version */
}

Test(files, a_write_changes_the_version_even_if_size_and_times_stay)
{
    struct inode *inode = find("tour/plain");

    MUST(lustre_stat(&caller, inode));
    uint64_t version = inode->version;

    MUST(lustre_stat(&caller, inode));
    cr_assert_eq(inode->version, version);
    server.script = overwrite;
    MUST(lustre_stat(&caller, inode));
    cr_assert_neq(inode->version, version);
}

Test(files, zeros_are_read_again_if_the_file_has_changed_since_its_size_was_seen)
{
    static uint8_t bytes[FILE_SIZE];
    struct inode *inode = find("tour/striped");

    MUST(lustre_stat(&caller, inode));
    cr_assert_eq(lustre_read(&caller, inode, 0, (struct span){bytes, FILE_SIZE}), FILE_SIZE);
    unsigned once = server.sent[RPC_READ];

    server.script = overwrite;
    cr_assert_eq(lustre_read(&caller, inode, 0, (struct span){bytes, FILE_SIZE}), FILE_SIZE);
    cr_assert_eq(server.sent[RPC_READ], 3 * once);
}

static const struct patch {
    const char *path;
    unsigned buffer, offset;
    uint32_t value;
    int status;
    const char *words;
} * patch, patches[] = {
               {"tour/plain", 2, 0, 0x0BD70BD0, -EOPNOTSUPP, "foreign"},
               {"tour/plain", 2, 0, 0x0BD90BD0, -EOPNOTSUPP, "magic 0xbd90bd0"},
               {"tour/plain", 2, 4, 0x801, -EOPNOTSUPP, "pattern 0x801"},
               {"tour/plain", 2, 4, 0x40000001, -EOPNOTSUPP, "pattern 0x40000001"},
               {"tour/plain", 2, 4, 0x80000001, -ENODATA, "released"},
               {"tour/composite", 2, 32 + 28, 300, -EPROTO, "malformed"},
               {"tour/plain", 2, 24, 0, -EPROTO, "malformed"},
               {"tour/plain", 2, 28, 2, -EPROTO, "malformed"},
               {"tour/plain", 2, 52, 7, -EIO, "rig-OST0007 is inactive"},
               {"tour/plain", 1, MDT_FLAGS, 0x800000, -ENOKEY, "encrypted"},
               {"tour/plain", 1, MDT_LAYOUT_SIZE, 1 << 20, -EPROTO, "malformed"},
               {"tour/composite", 2, 32 + 4, 0x11, -EIO, "stale"},
               {"tour/composite", 2, 32 + 4, 0x110, -EOPNOTSUPP, "flags 0x110"},
               {"tour/composite", 2, 80 + 8, 131072, -EPROTO, "malformed"},
};

static void apply_patch(struct answer *answer)
{
    if (is(answer, TARGET_MDT, RPC_GETATTR))
        store_le32(reply_buffer(answer, patch->buffer) + patch->offset, patch->value);
}

Test(files, what_cannot_be_read_names_its_cause)
{
    for (patch = patches; patch < patches + ARRAY_LENGTH(patches); patch++) {
        server.script = NULL;
        struct inode *inode = find(patch->path);

        server.script = apply_patch;
        FAILS(read_checked(inode), patch->status, patch->words);
    }
}

Test(files, a_foreign_file_can_be_examined_but_not_opened)
{
    struct inode *inode = find("tour/plain");

    patch = patches;
    server.script = apply_patch;
    MUST(lustre_stat(&caller, inode));
    cr_assert_eq(inode->size, 0);
    FAILS(lustre_open(&caller, inode, R_OK, &(struct open_handle){0}), -EOPNOTSUPP, "foreign");
    FAILS(watch_renew(&caller, inode, &(struct watch){0}), -EOPNOTSUPP, "foreign");
}

static void enlarge_blocks(struct answer *answer)
{
    if (answer->rpc->type == RPC_STATFS)
        store_le32(reply_buffer(answer, 1) + SPACE_BLOCK_SIZE, 131072);
}

Test(files, a_special_file_shows_the_block_size_of_its_mdt)
{
    disconnect();
    MUST(server_connect(&caller, RECORDED_ADDRESS, enlarge_blocks));
    struct inode *inode = find("tour/plain");

    inode->mode = S_IFIFO;
    cr_assert_eq(inode_stat(inode).st_blksize, 131072);
}

static void vouch_for_a_size(struct answer *answer)
{
    if (is(answer, TARGET_MDT, RPC_GETATTR) || answer->rpc->type == RPC_GETATTR_NAME) {
        reply_buffer(answer, 1)[MDT_VALID] |= VALID_SIZE;
        store_le64(reply_buffer(answer, 1) + MDT_SIZE, 100);
    }
}

Test(files, the_mdts_size_counts_only_while_a_write_must_change_the_layout)
{
    server.script = vouch_for_a_size;
    cr_assert_eq(read_checked(find("tour/plain")), FILE_SIZE);
    cr_assert_eq(read_checked(find("tour/stale")), FILE_SIZE);
    cr_assert_eq(find("tour/mirrored")->size, 100);
}

Test(files, a_missing_ost_is_not_sought_for_each_request)
{
    struct import *ost;
    unsigned logs = server.sent[RPC_LOG_OPEN];

    for (int i = 0; i < 4; i++) {
        FAILS(lustre_import(&caller, TARGET_OST, 7, &ost), -EIO, "inactive");
        cr_assert_eq(server.sent[RPC_LOG_OPEN], logs + 1 + i / 2);
        server_pass(20 * SECOND);
    }
}

static void let_a_writer_in(struct answer *answer)
{
    if (is(answer, TARGET_MDT, RPC_ENQUEUE)) { /* in the recording, a writer holds the data */
        store_le32(reply_buffer(answer, 0) + BODY_STATUS, 0);
        store_le64(reply_buffer(answer, 1) + LOCK_HANDLE, 1);
    }
    if (answer->rpc->type == RPC_CANCEL && times == RPC_CANCEL)
        store_le32(reply_buffer(answer, 0) + BODY_STATUS, ESTALE);
    if (is(answer, TARGET_OST, RPC_ENQUEUE) && times == RPC_ENQUEUE)
        answer_fail(answer, -EAGAIN);
}

Test(files, without_versions_a_watch_vouches_only_while_its_locks_stand)
{
    static const struct {
        enum rpc_type failing;
        int is_same;
    } steps[] = {{0, 0}, {0, 1}, {RPC_CANCEL, 0}, {RPC_ENQUEUE, 1}, {0, 0}, {0, 1}};
    struct inode *inode = find("tour/composite");
    struct watch watch = {0};

    MUST(lustre_complete(&caller, inode));
    server.script = let_a_writer_in;
    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++) {
        times = steps[i].failing;
        cr_assert_eq(watch_renew(&caller, inode, &watch), steps[i].is_same, "step %zu", i);
        cr_assert_eq(watch.count, 3);
    }
    inode->has_unversioned_data = false;
    inode->version++;
    cr_assert_eq(watch_renew(&caller, inode, &watch), 0);
    cr_assert_eq(watch.count, 1);
    cr_assert(watch_end(&watch) && server.now == 0 && server.unknown == 0);
}

static void give_default_acl(struct answer *answer)
{
    uint8_t body[MDT_BODY_SIZE] = {0}, acl[12] = {2};

    if (answer->rpc->type != RPC_GETXATTR)
        return;
    store_le32(body + MDT_LAYOUT_SIZE, times);
    if (times)
        answer_replace(answer, (struct span){body, sizeof body}, (struct span){acl, sizeof acl});
    else
        answer_fail(answer, -ENODATA);
}

Test(files, a_default_acl_is_given_as_it_is)
{
    const struct inode *directory = find("tour");
    struct span acl;

    server.script = give_default_acl;
    cr_assert(lustre_default_acl(&caller, directory, &acl) == 0 && acl.length == 0);
    times = 13;
    FAILS(lustre_default_acl(&caller, directory, &acl), -EPROTO, "malformed ACL");
    times = 12;
    MUST(lustre_default_acl(&caller, directory, &acl));
    cr_assert(acl.length == 12 && acl.bytes[0] == 2);
    free(acl.bytes);
}

static void damage_pages(struct answer *answer)
{
    if (answer->rpc->type != RPC_READPAGE)
        return;
    if (times)
        memcpy(memmem(answer->bulk.bytes, answer->bulk.length, "plain", 5), "../..", 5);
    else
        store_le64(answer->bulk.bytes + 8, 0); /* the next hash */
}

Test(files, a_listing_cannot_loop_or_hold_a_path)
{
    struct listing listing;

    server.script = damage_pages;
    for (times = 0; times < 2; times++)
        FAILS(lustre_list(&caller, find("tour"), &listing), -EPROTO, "directory page");
}

/* The recorded server has no striped directories, so this makes one of tour. */
static void make_stripes(struct answer *answer)
{
    static uint8_t stripes[56 + 2 * FID_SIZE];
    uint8_t body[MDT_BODY_SIZE];

    /* Its stripes are itself and tour/directory. `times` counts down to the first stripe's getattr.
     */
    if (!is(answer, TARGET_MDT, RPC_GETATTR))
        return;
    bool is_stripe =
        (times && --times == 0) || fids_equal(load_fid(rpc_buffer(answer->rpc, 1)), second_stripe);

    memcpy(body, reply_buffer(answer, 1), sizeof body);
    store_le64(body + MDT_VALID, VALID_ID | VALID_SIZE | VALID_STRIPES);
    store_le32(body + MDT_LAYOUT_SIZE, sizeof stripes);
    store_le32(stripes, is_stripe ? 0x0CD40CD0 : 0x0CD20CD0);
    store_le32(stripes + 4, 2);
    store_le32(stripes + 12, hash_field);
    store_fid(stripes + 56, load_fid(body + MDT_FID));
    store_fid(stripes + 56 + FID_SIZE, second_stripe);
    answer_replace(answer, (struct span){body, sizeof body},
                   (struct span){stripes, sizeof stripes});
}

Test(files, a_striped_directory_is_the_sum_of_its_stripes)
{
    struct inode *directory = find("tour/directory");
    uint64_t size = directory->size;
    struct inode child = {0};
    struct listing listing;

    second_stripe = directory->fid;
    directory = find("tour");
    size += directory->size;
    server.script = make_stripes;
    times = 2;
    MUST(lustre_stat(&caller, directory));
    cr_assert(directory->size == size && directory->links == 3);
    MUST(lustre_list(&caller, directory, &listing));
    cr_assert_eq(listing.count, 8);
    cr_assert_str_eq(listing.entries[2].name, "empty");
    MUST(lustre_lookup(&caller, directory, "empty", &child));
    listing_free(&listing);
    inode_free(&child);
}

static struct inode *striped_tour(uint32_t hash)
{
    second_stripe = find("tour/directory")->fid;
    struct inode *directory = find("tour");

    hash_field = hash;
    server.script = make_stripes;
    MUST(lustre_stat(&caller, directory));
    server.sent[RPC_GETATTR_NAME] = 0;
    return directory;
}

Test(files, a_lookup_asks_only_the_stripe_of_the_names_hash)
{
    struct inode *directory = striped_tour(1);
    struct inode child = {0};

    MUST(lustre_lookup(&caller, directory, "empty", &child)); /* its bytes have an odd sum */
    cr_assert_eq(lustre_lookup(&caller, directory, "missing", &child), -ENOENT);
    cr_assert_eq(server.sent[RPC_GETATTR_NAME], 2);
    inode_free(&child);
}

/* Lustre's own functions gave these. */
Test(files, names_hash_to_the_stripes_that_lustre_chooses)
{
    static const struct {
        const char *name;
        int stripes[4];
    } cases[] = {{"a", {97, 96, 21, 21}},
                 {"model.bin", {88, 37, 41, 41}},
                 {"caf\xc3\xa9", {62, 13, 27, 27}}};

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        for (uint32_t type = 1; type <= 4; type++)
            cr_assert_eq(name_stripe(cases[i].name, type, 100), cases[i].stripes[type - 1]);
    cr_assert(name_stripe("a.orig", 4, 100) == -1 && name_stripe(".a.123456", 4, 100) == -1);
    cr_assert(name_stripe("a.BAK", 3, 100) == -1 && name_stripe("a", 5, 100) == -1);
}

Test(files, a_migrating_directory_is_gone_through_twice)
{
    struct inode *directory = striped_tour(0x80000001);
    struct listing listing;

    cr_assert_eq(lustre_lookup(&caller, directory, "missing", &(struct inode){0}), -ENOENT);
    cr_assert_eq(server.sent[RPC_GETATTR_NAME], 4);
    MUST(lustre_list(&caller, directory, &listing));
    cr_assert(server.sent[RPC_READPAGE] == 4 && listing.count == 8);
    listing_free(&listing);
}

Test(files, a_listing_starts_again_if_the_directory_has_split)
{
    struct listing listing;

    second_stripe = find("tour/directory")->fid;
    struct inode *directory = find("tour");

    server.script = make_stripes;
    MUST(lustre_list(&caller, directory, &listing));
    cr_assert_eq(listing.count, 8);
    listing_free(&listing);
}

/* The recorded server has no symbolic links, so this makes one of tour/stale. */
static const char *link_target;

static void make_link(struct answer *answer)
{
    const struct rpc *rpc = answer->rpc;
    uint32_t size = (uint32_t)strlen(link_target) + 1;

    if (rpc->type == RPC_GETATTR_NAME && strcmp((char *)rpc_buffer(rpc, 3), "stale") == 0) {
        store_le32(reply_buffer(answer, 1) + MDT_MODE, S_IFLNK | 0777);
        store_le64(reply_buffer(answer, 1) + MDT_VALID, VALID_ID | VALID_SIZE);
        store_le64(reply_buffer(answer, 1) + MDT_SIZE, size - 1);
    } else if (rpc->type == RPC_GETATTR &&
               load_le64(rpc_buffer(rpc, 1) + MDT_VALID) & VALID_LINK_TARGET) {
        uint8_t body[MDT_BODY_SIZE] = {0};

        answer_replace(answer, (struct span){body, sizeof body},
                       (struct span){(uint8_t *)link_target, size});
    }
}

Test(files, symbolic_links_are_followed_inside_the_file_system)
{
    struct inode inode = {0};

    server.script = make_link;
    link_target = "../tour/plain";
    cr_assert_eq(read_checked(find("tour/stale")), FILE_SIZE);
    link_target = "directory";
    MUST(lustre_resolve(&caller, "tour/stale/empty", false, &inode));
    cr_assert(S_ISREG(inode.mode));
    MUST(lustre_resolve(&caller, "tour/stale", false, &inode));
    cr_assert(S_ISLNK(inode.mode));
    link_target = "stale";
    FAILS(lustre_resolve(&caller, "tour/stale", true, &inode), -ELOOP, "Too many");
    link_target = "/etc";
    FAILS(lustre_resolve(&caller, "tour/stale", true, &inode), -EXDEV, "/etc");
    inode_free(&inode);
}

Test(files, offsets_map_to_objects_and_back)
{
    const struct component component = {COMPONENT_ON_OSTS, 1 << 20, UINT64_MAX, 3 << 16, 5, NULL};

    for (uint64_t offset = component.start; offset < INT64_MAX / 2; offset += offset / 7) {
        const struct extent extent = component_map(&component, offset);

        cr_assert_eq(component_file_size(&component, extent.stripe, extent.offset + extent.length),
                     offset + extent.length);
    }
    cr_assert_gt(component_file_size(&component, 0, INT64_MAX / 4), INT64_MAX);
}
