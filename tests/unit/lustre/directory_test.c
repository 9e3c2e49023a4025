/* Directory pages, stripes and paths at their limits. */
#include "fixture.h"

#include "lustre/client.h"

#define PAGE 4096
#define HASH_END UINT64_C(0xfffffffffffffffe)

TestSuite(directory, .init = connect_plainly, .fini = disconnect, .timeout = 30);

static struct listing listing;
static uint8_t pages[2 * PAGE];
static size_t pages_length;

/* `next` is the distance to the next entry, or 0. A type of 0 is left out. */
static void put_entry(size_t at, const char *name, size_t length, uint16_t type, size_t next)
{
    store_le16(pages + at + 24, (uint16_t)next);
    store_le16(pages + at + 26, (uint16_t)length);
    pages[at + 28] = type ? 3 : 1;
    memcpy(pages + at + 32, name, length);
    if (type)
        store_le16(pages + at + 32 + length + length % 2, type);
}

static void give_pages(struct answer *answer)
{
    if (answer->rpc->type != RPC_READPAGE)
        return;
    answer_replace(answer, (struct span){pages, 0}, (struct span){0});
    answer->bulk = (struct span){
        memcpy(realloc(answer->bulk.bytes, sizeof pages), pages, sizeof pages), pages_length};
    answer->is_bulk_lost = false;
    answer->is_bulk_late = true;
    store_le64(pages + PAGE + 8, HASH_END); /* for a second read */
}

Test(directory, an_entry_must_be_a_name_that_fits_its_page)
{
    static char long_name[NAME_MAX + 1];
    static const struct {
        size_t at; /* behind "." */
        const char *name;
        size_t length, next;
        uint16_t type;
        int count;
    } rows[] = {
        {64, "...", 3, 0, S_IFLNK | 0777, 1},
        {64, ".a", 2, 0, 0, 1},
        {64, "..", 2, 0, 0, 0},
        {64, "a\0b", 3, 0, 0, -EPROTO},
        {64, long_name, NAME_MAX, 0, 0, 1},
        {64, long_name, NAME_MAX + 1, 0, 0, -EPROTO},
        {PAGE - 40, long_name, 8, 0, 0, 1},
        {PAGE - 40, long_name, 9, 0, 0, -EPROTO},
        {PAGE - 40, long_name, 6, 0, S_IFDIR, 1},
        {PAGE - 39, long_name, 5, 0, S_IFDIR, -EPROTO},
        {PAGE - 32, "", 0, 0, 0, 0},
        {PAGE - 31, "", 0, 0, 0, -EPROTO},
        {64, "", 0, 32, 0, 0},
        {64, "", 0, 31, 0, -EPROTO},
    };
    const struct inode *directory = find("tour");

    memset(long_name, 'n', sizeof long_name);
    server.script = give_pages;
    pages_length = PAGE;
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        memset(pages, 0, sizeof pages);
        store_le64(pages + 8, HASH_END);
        put_entry(24, ".", 1, 0, rows[i].at - 24);
        put_entry(rows[i].at, rows[i].name, rows[i].length, rows[i].type, rows[i].next);
        int status = lustre_list(&caller, directory, &listing);

        expect_result(i, status ? status : (int)listing.count, rows[i].count, NULL);
        cr_expect(!listing.count || (strlen(listing.entries->name) == rows[i].length &&
                                     listing.entries->type == (rows[i].type & S_IFMT)));
        listing_free(&listing);
    }
}

Test(directory, a_listing_goes_on_from_the_last_pages_hash_and_skips_empty_pages)
{
    const struct inode *directory = find("tour");

    server.script = give_pages;
    pages_length = sizeof pages;
    put_entry(24, "stale", 5, 0, 0);
    pages[16] = 1;
    store_le64(pages + 8, 5);
    put_entry(PAGE + 24, "a", 1, 0, 0);
    store_le64(pages + PAGE + 8, 77);
    MUST(lustre_list(&caller, directory, &listing));
    cr_assert(listing.count == 1 && listing.page_bytes == 2 * sizeof pages);
    cr_assert(load_le64(server_last(RPC_READPAGE, 1) + MDT_SIZE) == 77 &&
              load_le32(server_last(RPC_READPAGE, 1) + MDT_LINKS) == RPC_BULK_MAX);
    listing_free(&listing);
    store_le64(pages + 8, HASH_END);
    MUST(lustre_list(&caller, directory, &listing));
    cr_assert_eq(listing.count, 0, "what follows the last page does not count");
    pages_length = PAGE + 1;
    FAILS(lustre_list(&caller, directory, &listing), -EPROTO, "directory page");
}

static uint64_t read_before;

static void follow_many_pages(struct answer *answer)
{
    if (answer->rpc->type == RPC_READPAGE)
        listing.page_bytes = read_before;
}

Test(directory, a_listing_may_read_2_gib)
{
    server.script = follow_many_pages;
    read_before = (UINT64_C(2) << 30) - PAGE;
    MUST(lustre_list(&caller, find("tour"), &listing));
    listing_free(&listing);
    read_before++;
    FAILS(lustre_list(&caller, find("tour"), &listing), -EFBIG, "larger than 2 GiB");
}

static uint8_t stripes[56 + 2 * FID_SIZE];

/* Both stripes are the directory itself. */
static struct inode striped_tour(void)
{
    struct inode directory = *find("tour");

    store_le32(stripes, 0x0CD20CD0);
    store_le32(stripes + 4, 2);
    store_fid(stripes + 56, directory.fid);
    store_fid(stripes + 56 + FID_SIZE, directory.fid);
    directory.layout = (struct span){stripes, sizeof stripes};
    return directory;
}

Test(directory, a_layout_must_hold_its_stripes)
{
    static const struct {
        size_t length;
        uint32_t magic, count;
        int result;
    } rows[] = {{55, 0x0CD20CD0, 1, -EOPNOTSUPP}, {88, 0x0CD40CD0, 1, -EOPNOTSUPP},
                {56, 0x0CD20CD0, 1, -EPROTO},     {88, 0x0CD20CD0, 0, -EPROTO},
                {87, 0x0CD20CD0, 2, -EPROTO},     {72, 0x0CD20CD0, 1, 0}};

    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        struct inode directory = striped_tour();

        store_le32(stripes, rows[i].magic);
        store_le32(stripes + 4, rows[i].count);
        directory.layout.length = rows[i].length;
        expect_result(i, directory_complete(&caller, &directory), rows[i].result, NULL);
        cr_expect_eq(directory.has_size, rows[i].result == 0);
    }
}

Test(directory, the_stripes_blocks_add_up_and_their_times_count)
{
    struct inode directory = striped_tour();

    CHANGE({TARGET_MDT, RPC_GETATTR, 1, MDT_BLOCKS, 8},
           {TARGET_MDT, RPC_GETATTR, 1, MDT_MTIME, INT32_MAX});
    directory.blocks = 100;
    MUST(directory_complete(&caller, &directory));
    cr_assert(directory.blocks == 16 && directory.mtime == INT32_MAX && directory.links == 4);
}

static void keep_restriping(struct answer *answer)
{
    uint8_t body[MDT_BODY_SIZE];

    if (answer->rpc->type != RPC_GETATTR)
        return;
    memcpy(body, reply_buffer(answer, 1), sizeof body);
    store_le64(body + MDT_VALID, VALID_ID | VALID_STRIPES);
    store_le32(body + MDT_LAYOUT_SIZE, sizeof stripes);
    stripes[16]++; /* the version */
    answer_replace(answer, (struct span){body, sizeof body},
                   (struct span){stripes, sizeof stripes});
}

Test(directory, a_layout_that_keeps_changing_is_given_up_after_10_attempts)
{
    const struct inode directory = striped_tour();

    server.script = keep_restriping;
    server.sent[RPC_GETATTR] = server.sent[RPC_GETATTR_NAME] = 0;
    FAILS(lustre_lookup(&caller, &directory, "missing", &(struct inode){0}), -EIO, "10 times");
    cr_assert(server.sent[RPC_GETATTR] == 10 && server.sent[RPC_GETATTR_NAME] == 20);
    FAILS(lustre_list(&caller, &directory, &listing), -EIO, "10 times");
    cr_assert_eq(server.sent[RPC_GETATTR], 20);
}

Test(directory, a_lookup_takes_only_the_name_of_an_entry)
{
    const struct inode *directory = find("tour");
    struct inode child = {0};
    char name[NAME_MAX + 2] = "";

    for (const char *const *each = (const char *[]){"", ".", "..", "a/b", NULL}; *each; each++)
        FAILS(lustre_lookup(&caller, directory, *each, &child), -EINVAL, "not the name");
    FAILS(lustre_lookup(&caller, directory, memset(name, 'a', NAME_MAX), &child), -ENOENT, "No");
    FAILS(lustre_lookup(&caller, directory, memset(name, 'a', NAME_MAX + 1), &child), -ENAMETOOLONG,
          "too long");
}

static unsigned links_left;
static const char *link_text;

/* tour is a symbolic link for the next `links_left` lookups. */
static void link_tour(struct answer *answer)
{
    const struct rpc *rpc = answer->rpc;
    uint8_t body[MDT_BODY_SIZE] = {0};

    if (rpc->type == RPC_GETATTR_NAME && links_left) {
        links_left--;
        store_le32(reply_buffer(answer, 1) + MDT_MODE, S_IFLNK);
        store_le64(reply_buffer(answer, 1) + MDT_SIZE, strlen(link_text));
    } else if (rpc->type == RPC_GETATTR &&
               load_le64(rpc_buffer(rpc, 1) + MDT_VALID) & VALID_LINK_TARGET) {
        answer_replace(answer, (struct span){body, sizeof body},
                       (struct span){(uint8_t *)link_text, strlen(link_text) + 1});
    }
}

Test(directory, a_path_has_the_limits_that_linux_sets)
{
    static const struct {
        unsigned links;
        const char *text;
        int length, result; /* of "tour///..." */
    } rows[] = {
        {40, "tour", 4, 0},
        {41, "tour", 4, -ELOOP},
        {0, "", PATH_MAX - 1, 0},
        {0, "", PATH_MAX, -ENAMETOOLONG},
        {1, "./tour", PATH_MAX - 3, 0},
        {1, "./tour", PATH_MAX - 2, -ENAMETOOLONG},
        {1, "", 4, -EINVAL},
    };
    char path[PATH_MAX + 1];
    struct inode inode = {0};

    server.script = link_tour;
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        memset(stpcpy(path, "tour"), '/', PATH_MAX - 4);
        path[rows[i].length] = 0;
        links_left = rows[i].links;
        link_text = rows[i].text;
        expect_result(i, lustre_resolve(&caller, path, true, &inode), rows[i].result, NULL);
        cr_expect(S_ISDIR(inode.mode), "a failure leaves the inode as it was");
    }
    inode_free(&inode);
}
