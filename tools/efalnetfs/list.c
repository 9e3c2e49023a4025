/* ls and stat. */
#include "base/text.h"
#include "efalnetfs/efalnetfs.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define BATCH 512U /* entries that are examined before any is printed */

struct file_type {
    char letter;
    const char *name;
};

static const struct file_type *type_of(mode_t mode)
{
    static const struct file_type types[16] = {
        [S_IFREG >> 12] = {'-', "file"},          [S_IFDIR >> 12] = {'d', "directory"},
        [S_IFLNK >> 12] = {'l', "symbolic link"}, [S_IFIFO >> 12] = {'p', "fifo"},
        [S_IFSOCK >> 12] = {'s', "socket"},       [S_IFCHR >> 12] = {'c', "character device"},
        [S_IFBLK >> 12] = {'b', "block device"},  [0] = {'?', "unknown"},
    };
    const struct file_type *type = &types[(mode & S_IFMT) >> 12];

    return type->name ? type : types;
}

static void format_mode(mode_t mode, char text[11])
{
    static const struct {
        mode_t bit;
        int place;
        const char *letters;
    } specials[] = {{S_ISUID, 3, "Ss"}, {S_ISGID, 6, "Ss"}, {S_ISVTX, 9, "Tt"}};

    memcpy(text, "?rwxrwxrwx", 11);
    text[0] = type_of(mode)->letter;
    for (int i = 0; i < 9; i++)
        if (!(mode & 0400U >> i))
            text[1 + i] = '-';
    for (size_t i = 0; i < ARRAY_LENGTH(specials); i++)
        if (mode & specials[i].bit)
            text[specials[i].place] = specials[i].letters[text[specials[i].place] == 'x'];
}

/* A pipe gets a name's very bytes. A terminal must not be controlled by them. */
static void print_name(const char *name, bool is_terminal)
{
    char text[PATH_MAX];

    snprintf(text, sizeof text, "%s", name);
    if (is_terminal)
        text_hide_controls(text);
    fputs(text, stdout);
}

struct row {
    struct stat stat; /* its mode is 0 if there is nothing to show */
    char *target;
};

static void print_row(const struct row *row, const char *name, bool is_terminal)
{
    const struct stat *stat = &row->stat;
    char mode[11];
    char time[32] = "?";
    struct tm local;

    format_mode(stat->st_mode, mode);
    if (localtime_r(&stat->st_mtime, &local))
        strftime(time, sizeof time, "%F %T", &local);
    printf("%s %3ju %5u %5u %12jd %s ", mode, (uintmax_t)stat->st_nlink, stat->st_uid, stat->st_gid,
           (intmax_t)stat->st_size, time);
    print_name(name, is_terminal);
    if (row->target) {
        fputs(" -> ", stdout);
        print_name(row->target, is_terminal);
    }
    putchar('\n');
}

static int fill_row(struct caller *caller, struct inode *inode, struct row *row)
{
    char target[PATH_MAX];
    int status = lustre_complete(caller, inode);

    if (!status && S_ISLNK(inode->mode) && !(status = lustre_readlink(caller, inode, target)) &&
        !(row->target = strdup(target)))
        return OUT_OF_MEMORY(&caller->error);
    if (!status)
        row->stat = inode_stat(inode);
    return status;
}

struct batch {
    const struct caller *caller;
    const struct inode *directory;
    const struct directory_entry *entries;
    struct row rows[BATCH];
    _Atomic int result;
};

static bool examine(void *context, size_t index)
{
    struct batch *batch = context;
    struct caller caller = *batch->caller;
    const char *name = batch->entries[index].name;
    struct inode inode = {0};
    int status = lustre_lookup(&caller, batch->directory, name, &inode);

    if (!status)
        status = fill_row(&caller, &inode, &batch->rows[index]);
    if (status && status != -ENOENT && status != -ESTALE) /* it may have gone since the listing */
        batch->result = complain(name, caller.error.text);
    inode_free(&inode);
    return !stop_requested();
}

static int print_long(const struct caller *caller, const struct inode *directory,
                      const struct listing *listing, bool is_terminal)
{
    struct batch batch = {.caller = caller, .directory = directory};

    for (size_t first = 0; first < listing->count && !stop_requested(); first += BATCH) {
        size_t count = MIN(listing->count - first, BATCH);

        batch.entries = listing->entries + first;
        parallel_for(count, examine, &batch);
        for (size_t i = 0; i < count; i++) {
            if (batch.rows[i].stat.st_mode)
                print_row(&batch.rows[i], batch.entries[i].name, is_terminal);
            free(batch.rows[i].target);
            batch.rows[i] = (struct row){0};
        }
    }
    return stop_requested() ? EXIT_FAILURE : batch.result;
}

static int list_directory(struct caller *caller, const struct inode *directory,
                          const struct options *options, bool is_terminal)
{
    struct listing listing;
    int result = EXIT_SUCCESS;

    if (lustre_list(caller, directory, &listing))
        return complain(options->source, caller->error.text);
    if (options->is_long)
        result = print_long(caller, directory, &listing, is_terminal);
    for (size_t i = 0; !options->is_long && i < listing.count; i++) {
        print_name(listing.entries[i].name, is_terminal);
        putchar('\n');
    }
    listing_free(&listing);
    return result;
}

static int list_file(struct caller *caller, struct inode *inode, const struct options *options,
                     bool is_terminal)
{
    const char *name = strrchr(options->source, '/') + 1;
    struct row row = {0};

    if (!options->is_long) {
        print_name(name, is_terminal);
        putchar('\n');
        return EXIT_SUCCESS;
    }
    if (fill_row(caller, inode, &row))
        return complain(options->source, caller->error.text);
    print_row(&row, name, is_terminal);
    free(row.target);
    return EXIT_SUCCESS;
}

int command_ls(struct caller *caller, const char *path, const struct options *options)
{
    bool is_terminal = isatty(STDOUT_FILENO);
    struct inode inode = {0};

    if (lustre_resolve(caller, path, !options->is_long, &inode))
        return complain(options->source, caller->error.text);
    int result = S_ISDIR(inode.mode) ? list_directory(caller, &inode, options, is_terminal)
                                     : list_file(caller, &inode, options, is_terminal);

    inode_free(&inode);
    return result;
}

static void print_inode(const struct inode *inode)
{
    char fid[FID_TEXT_SIZE];

    printf("type: %s\nfid: '%s'\ninode: %ju\n", type_of(inode->mode)->name,
           fid_format(inode->fid, fid), (uintmax_t)fid_inode_number(inode->fid));
    printf("size: %" PRIu64 "\nblocks: %" PRIu64 "\n", inode->size, inode->blocks);
    printf("mode: '%04o'\nlinks: %u\nuid: %u\ngid: %u\n", inode->mode & 07777, inode->links,
           inode->uid, inode->gid);
    printf("atime: %" PRId64 "\nmtime: %" PRId64 "\nctime: %" PRId64 "\n", inode->atime,
           inode->mtime, inode->ctime);
}

int command_stat(struct caller *caller, const char *path, const struct options *options)
{
    struct inode inode = {0};
    int status = lustre_resolve(caller, path, false, &inode);

    if (!status)
        status = lustre_complete(caller, &inode);
    if (!status)
        print_inode(&inode);
    inode_free(&inode);
    return status ? complain(options->source, caller->error.text) : EXIT_SUCCESS;
}
