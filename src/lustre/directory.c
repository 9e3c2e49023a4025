/* Directories, which may be striped over several MDTs. */
#include "lustre/client.h"
#include "lustre/name_hash.h"

#include <stdlib.h>

/* lmv_mds_md_v1 */
enum {
    STRIPES_MAGIC = 0,
    STRIPES_COUNT = 4,
    STRIPES_HASH = 12,
    STRIPES_FIDS = 56
};
#define STRIPES_MAGIC_V1 0x0CD20CD0U
#define HASH_TYPE 0xffffU
#define HASH_UNSETTLED 0xbc000000U /* a migration, a split or a merge runs, or it is damaged */

/* lu_dirpage and lu_dirent */
enum {
    PAGE_NEXT_HASH = 8,
    PAGE_FLAGS = 16,
    PAGE_ENTRIES = 24,
    DIRECTORY_PAGE_SIZE = 4096
};
enum {
    ENTRY_LENGTH = 24,
    ENTRY_NAME_LENGTH = 26,
    ENTRY_ATTRIBUTES = 28,
    ENTRY_NAME = 32
};
enum {
    PAGE_IS_EMPTY = 0x1,
    ENTRY_HAS_FID = 0x1,
    ENTRY_HAS_TYPE = 0x2
};
#define HASH_END UINT64_C(0xfffffffffffffffe)

/* The MDT allocates all that is asked for, and most directories are small. */
#define FIRST_READ_SIZE (32U << 10)
#define LISTING_MAX (UINT64_C(2) << 30) /* in bytes of pages: some 30 million names */

/* A plain directory is its own only stripe. */
static int count_stripes(const struct inode *directory, struct error *error)
{
    const struct span layout = directory->layout;

    if (!S_ISDIR(directory->mode))
        return FAIL(error, -ENOTDIR, "%s", strerror(ENOTDIR));
    if (!layout.length)
        return 1;
    if (layout.length < STRIPES_FIDS || load_le32(layout.bytes + STRIPES_MAGIC) != STRIPES_MAGIC_V1)
        return FAIL(error, -EOPNOTSUPP, "the directory has a foreign or unknown layout");
    uint32_t count = load_le32(layout.bytes + STRIPES_COUNT);

    if (count == 0 || count > (layout.length - STRIPES_FIDS) / FID_SIZE)
        return FAIL(error, -EPROTO, "the directory's layout is malformed");
    return (int)count;
}

static struct fid stripe_fid(const struct inode *directory, int index)
{
    const struct span layout = directory->layout;

    return layout.length ? load_fid(layout.bytes + STRIPES_FIDS + (size_t)index * FID_SIZE)
                         : directory->fid;
}

static uint32_t hash_field(const struct inode *directory)
{
    return directory->layout.length ? load_le32(directory->layout.bytes + STRIPES_HASH) : 0;
}

/* An entry moves at most once for each change of layout, so it cannot escape two rounds. */
static int rounds_needed(const struct inode *directory)
{
    return hash_field(directory) & HASH_UNSETTLED ? 2 : 1;
}

static int search_stripes(struct caller *caller, const struct inode *directory, const char *name,
                          struct inode *inode)
{
    int count = count_stripes(directory, &caller->error);

    if (count < 0)
        return count;
    uint32_t group = caller_group(caller, directory, X_OK);
    int rounds = rounds_needed(directory);
    int known = rounds == 1 ? name_stripe(name, hash_field(directory) & HASH_TYPE, count) : -1;
    int status = -ENOENT;

    if (known >= 0)
        return mdt_lookup(caller, stripe_fid(directory, known), group, name, inode);
    for (int i = 0; i < rounds * count && status == -ENOENT; i++)
        status = mdt_lookup(caller, stripe_fid(directory, i % count), group, name, inode);
    return status;
}

static bool is_dots(const char *name, size_t length)
{
    return length <= 2 && memcmp(name, "..", length) == 0;
}

int lustre_lookup(struct caller *caller, const struct inode *directory, const char *name,
                  struct inode *inode)
{
    struct inode parent = {0};

    if (strlen(name) > NAME_MAX)
        return FAIL(&caller->error, -ENAMETOOLONG, "%s", strerror(ENAMETOOLONG));
    if (is_dots(name, strlen(name)) || strchr(name, '/'))
        return FAIL(&caller->error, -EINVAL, "that is not the name of an entry");
    int status = search_stripes(caller, directory, name, inode);

    if (status != -ENOENT)
        return status;
    status = inode_copy(&parent, directory, &caller->error);
    if (!status)
        status = -ENOENT;
    for (int attempt = 1; status == -ENOENT; attempt++) {
        int change = inode_confirm_layout(caller, &parent);

        if (change != -EAGAIN) {
            status = change ? change : status;
            break;
        }
        status = attempt < LAYOUT_ATTEMPTS ? search_stripes(caller, &parent, name, inode)
                                           : LAYOUT_KEEPS_CHANGING(&caller->error);
    }
    inode_free(&parent);
    return status;
}

int directory_complete(struct caller *caller, struct inode *directory)
{
    int count = count_stripes(directory, &caller->error);
    int status = MIN(count, 0);
    struct inode stripe = {0};

    directory->size = directory->blocks = 0;
    directory->links = 2;
    for (int i = 0; !status && i < count; i++) {
        status = lustre_getattr(caller, stripe_fid(directory, i), &stripe);
        directory->size = MIN(directory->size + stripe.size, INT64_MAX);
        directory->links += MAX(stripe.links, 2) - 2;
        inode_merge(directory, &(struct object_attributes){.blocks = stripe.blocks,
                                                           .atime = stripe.atime,
                                                           .mtime = stripe.mtime,
                                                           .ctime = stripe.ctime});
    }
    directory->has_size = !status;
    inode_free(&stripe);
    return status;
}

/*
 * Listing
 */

void listing_free(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free(listing->entries[i].name);
    free(listing->entries);
    *listing = (struct listing){0};
}

/* `room` is what is left of the page. A name becomes part of a local path, so it is checked. */
static int add_entry(struct listing *listing, const uint8_t *entry, size_t room)
{
    const char *name = (const char *)entry + ENTRY_NAME;
    size_t length = load_le16(entry + ENTRY_NAME_LENGTH);
    bool has_type = load_le32(entry + ENTRY_ATTRIBUTES) & ENTRY_HAS_TYPE;
    size_t type_at = ENTRY_NAME + length + length % 2;

    if (length > NAME_MAX || (has_type ? type_at + 2 : ENTRY_NAME + length) > room ||
        memchr(name, '/', length) || memchr(name, 0, length))
        return -EPROTO;
    if (is_dots(name, length))
        return 0;
    struct directory_entry *entries =
        array_grow(listing->entries, listing->count, &listing->room, sizeof *entries);

    if (!entries)
        return -ENOMEM;
    listing->entries = entries;
    char *copy = strndup(name, length);

    if (!copy)
        return -ENOMEM;
    entries[listing->count++] = (struct directory_entry){
        load_fid(entry), has_type ? load_le16(entry + type_at) & S_IFMT : 0, copy};
    return 0;
}

static int add_page(struct listing *listing, const uint8_t *page)
{
    if (load_le32(page + PAGE_FLAGS) & PAGE_IS_EMPTY)
        return 0;
    for (size_t at = PAGE_ENTRIES; at + ENTRY_NAME <= DIRECTORY_PAGE_SIZE;) {
        size_t length = load_le16(page + at + ENTRY_LENGTH);
        int status = add_entry(listing, page + at, DIRECTORY_PAGE_SIZE - at);

        if (status || length == 0)
            return status;
        if (length < ENTRY_NAME)
            break;
        at += length;
    }
    return -EPROTO;
}

/* Advances *hash, which must rise, so that a listing cannot go round in a circle. */
static int add_pages(struct listing *listing, struct span pages, uint64_t *hash)
{
    uint64_t first = *hash;

    if (pages.length % DIRECTORY_PAGE_SIZE)
        return -EPROTO;
    for (size_t at = 0; at < pages.length && *hash != HASH_END; at += DIRECTORY_PAGE_SIZE) {
        int status = add_page(listing, pages.bytes + at);

        if (status)
            return status;
        *hash = load_le64(pages.bytes + at + PAGE_NEXT_HASH);
    }
    return *hash > first ? 0 : -EPROTO;
}

static int read_pages(struct caller *caller, struct rpc *rpc, struct listing *listing,
                      uint64_t *hash)
{
    store_le64(rpc_buffer(rpc, 1) + MDT_SIZE, *hash);
    store_le32(rpc_buffer(rpc, 1) + MDT_LINKS, (uint32_t)rpc->bulk.length);
    int status = rpc_call(rpc, 0, &caller->error);

    if (status < 0)
        return status;
    listing->page_bytes += rpc->bulk_length;
    if (listing->page_bytes > LISTING_MAX)
        return FAIL(&caller->error, -EFBIG, "the directory is larger than 2 GiB");
    status = add_pages(listing, (struct span){rpc->bulk.bytes, rpc->bulk_length}, hash);
    if (status == -ENOMEM)
        return OUT_OF_MEMORY(&caller->error);
    return status ? RPC_MALFORMED(rpc, &caller->error, "directory page") : 0;
}

static int list_stripe(struct caller *caller, struct fid fid, struct listing *listing)
{
    struct import *mdt;
    struct rpc rpc;
    int status = lustre_mdt_of(caller, fid, &mdt);

    if (status)
        return status;
    RPC_INIT(&rpc, mdt, RPC_READPAGE, BODY_SIZE, MDT_BODY_SIZE, 0);
    mdt_fill_body(rpc_buffer(&rpc, 1), caller, fid, VALID_ID, NO_GROUP);
    store_le32(rpc_buffer(&rpc, 1) + MDT_MODE, ENTRY_HAS_FID | ENTRY_HAS_TYPE);
    rpc.bulk = (struct span){malloc(RPC_BULK_MAX), FIRST_READ_SIZE};
    if (!rpc.bulk.bytes)
        return OUT_OF_MEMORY(&caller->error);
    for (uint64_t hash = 0; !status && hash != HASH_END; rpc.bulk.length = RPC_BULK_MAX)
        status = read_pages(caller, &rpc, listing, &hash);
    free(rpc.bulk.bytes);
    rpc_free(&rpc);
    return status;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct directory_entry *)a)->name,
                  ((const struct directory_entry *)b)->name);
}

/* A name comes twice if equal hashes straddle two reads, or if it moves to another stripe. */
static void sort_uniquely(struct listing *listing)
{
    struct directory_entry *entries = listing->entries;
    size_t kept = 1;

    if (!listing->count)
        return;
    qsort(entries, listing->count, sizeof *entries, compare_names);
    for (size_t i = 1; i < listing->count; i++) {
        if (compare_names(&entries[kept - 1], &entries[i]) == 0)
            free(entries[i].name);
        else
            entries[kept++] = entries[i];
    }
    listing->count = kept;
}

static int list_stripes(struct caller *caller, const struct inode *directory,
                        struct listing *listing)
{
    int count = count_stripes(directory, &caller->error);
    int status = MIN(count, 0);

    for (int i = 0; !status && i < rounds_needed(directory) * count; i++)
        status = list_stripe(caller, stripe_fid(directory, i % count), listing);
    return status;
}

/* A listing counts only if the layout is the same afterwards, so that of `known` may be old. */
static int list_settled(struct caller *caller, const struct inode *known, struct listing *listing)
{
    struct inode directory = {0};
    int status = inode_copy(&directory, known, &caller->error) ? -ENOMEM : -EAGAIN;

    for (int attempt = 0; status == -EAGAIN && attempt < LAYOUT_ATTEMPTS; attempt++) {
        listing_free(listing);
        int listed = list_stripes(caller, &directory, listing);

        status = listed == -EINTR ? listed : inode_confirm_layout(caller, &directory);
        status = status ? status : listed;
    }
    if (status == -EAGAIN)
        status = LAYOUT_KEEPS_CHANGING(&caller->error);
    inode_free(&directory);
    return status;
}

int lustre_list(struct caller *caller, const struct inode *directory, struct listing *listing)
{
    struct open_handle handle;

    *listing = (struct listing){0};
    int status = lustre_open(caller, directory, R_OK, &handle);

    if (status)
        return status;
    status = list_settled(caller, directory, listing);
    lustre_close(caller, &handle);
    if (status)
        listing_free(listing);
    sort_uniquely(listing);
    return status;
}
