#include "efalnetfs/opened.h"

#include "efalnetfs/call.h"
#include "efalnetfs/interrupt.h"

#include <stdlib.h>

#define OPEN_FOR_EXEC 0x20 /* among the flags of an open by execve() */
#define DOTS 2U
#define BATCH_MAX 128U /* entries in a reply with attributes */

/* An open file or directory. */
struct opened {
    struct cds_list_head link;
    struct open_handle handle;
    struct listing listing;
    bool is_fresh;
};

static CDS_LIST_HEAD(all_opened);
static pthread_mutex_t opened_lock = PTHREAD_MUTEX_INITIALIZER;

static struct opened *opened_new(void)
{
    struct opened *opened = calloc(1, sizeof *opened);

    pthread_mutex_lock(&opened_lock);
    if (opened)
        list_join(&opened->link, &all_opened);
    pthread_mutex_unlock(&opened_lock);
    return opened;
}

static void opened_free(struct opened *opened)
{
    if (!opened)
        return;
    pthread_mutex_lock(&opened_lock);
    list_leave(&opened->link);
    pthread_mutex_unlock(&opened_lock);
    listing_free(&opened->listing);
    free(opened);
}

void on_destroy(void *mount)
{
    struct opened *opened, *next;

    (void)mount;
    cds_list_for_each_entry_safe(opened, next, &all_opened, link)
        opened_free(opened);
}

/*
 * Files
 */

static void close_file(struct call *call, struct opened *opened)
{
    struct watch watch = node_close(call->node);

    interrupt_watch(NULL);
    watch_end(&watch);
    lustre_close(&call->caller, &opened->handle);
    opened_free(opened);
}

static int open_file(struct call *call, struct fuse_file_info *file)
{
    if ((file->flags & O_ACCMODE) != O_RDONLY || file->flags & O_TRUNC)
        return FAIL(&call->caller.error, -EROFS, "efalnetfs cannot write");
    struct opened *opened = opened_new();
    int right = file->flags & OPEN_FOR_EXEC ? X_OK : R_OK;

    call_find_groups(call);
    int status = opened ? lustre_open(&call->caller, &call->inode, right, &opened->handle)
                        : OUT_OF_MEMORY(&call->caller.error);

    if (status) {
        opened_free(opened);
        return status;
    }
    node_open(call->node);
    file->fh = (uintptr_t)opened;
    file->direct_io = (file->flags & O_DIRECT) != 0;
    if (fuse_reply_open(call->request, file))
        close_file(call, opened);
    return 0;
}

void on_open(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *file)
{
    struct call call;
    int status = call_begin(&call, request, number);

    call_end(&call, status ? status : open_file(&call, file));
}

void on_read(fuse_req_t request, fuse_ino_t number, size_t size, off_t offset,
             struct fuse_file_info *file)
{
    const struct span buffer = {malloc(size), size};
    struct call call;
    ssize_t result = call_begin(&call, request, number);

    (void)file;
    node_note_pages(call.node);
    if (result == 0)
        result = buffer.bytes ? lustre_read(&call.caller, &call.inode, (uint64_t)offset, buffer)
                              : OUT_OF_MEMORY(&call.caller.error);
    if (result >= 0)
        fuse_reply_buf(request, (const char *)buffer.bytes, (size_t)result);
    free(buffer.bytes);
    call_end(&call, (int)MIN(result, 0));
}

void on_release(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *file)
{
    struct call call;

    call_begin(&call, request, number); /* closing needs no inode */
    close_file(&call, pointer_of(file->fh));
    fuse_reply_err(request, 0);
    call_end(&call, 0);
}

/*
 * Directories. One is read whole when it is opened or rewound, so that positions stay valid.
 */

static int list(struct call *call, struct opened *directory)
{
    listing_free(&directory->listing);
    call_find_groups(call);
    int status = lustre_list(&call->caller, &call->inode, &directory->listing);

    directory->is_fresh = !status;
    return status;
}

void on_opendir(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *file)
{
    struct opened *directory = opened_new();
    struct call call;
    int status = call_begin(&call, request, number);

    if (!status)
        status = directory ? list(&call, directory) : OUT_OF_MEMORY(&call.caller.error);
    file->fh = (uintptr_t)directory;
    if (status || fuse_reply_open(request, file))
        opened_free(directory);
    call_end(&call, status);
}

/* Positions 0 and 1 are "." and "..". */
static const char *describe(const struct call *call, const struct listing *listing, size_t position,
                            struct stat *stat)
{
    if (position < DOTS) {
        *stat = (struct stat){.st_ino = position ? node_parent(call->node)
                                                 : fid_inode_number(call->inode.fid),
                              .st_mode = S_IFDIR};
        return position ? ".." : ".";
    }
    const struct directory_entry *entry = &listing->entries[position - DOTS];

    *stat = (struct stat){.st_ino = fid_inode_number(entry->fid), .st_mode = entry->type};
    return entry->name;
}

static void reply_names(struct call *call, const struct listing *listing, size_t position,
                        char *buffer, size_t size)
{
    size_t used = 0;

    for (; position < listing->count + DOTS; position++) {
        struct stat stat;
        const char *name = describe(call, listing, position, &stat);
        size_t needed = fuse_add_direntry(call->request, buffer + used, size - used, name, &stat,
                                          (off_t)position + 1);

        if (needed > size - used)
            break;
        used += needed;
    }
    fuse_reply_buf(call->request, buffer, used);
}

/* The entries of one reply. One whose `ino` is 0 goes without attributes. */
struct batch {
    const struct call *call;
    size_t position, count;
    const char *names[BATCH_MAX];
    struct fuse_entry_param entries[BATCH_MAX];
};

/* Nobody has asked for the attributes yet, so a target that is slow to give them is left alone. */
static bool look_up_entry(void *context, size_t index)
{
    struct batch *batch = context;
    struct caller caller = batch->call->caller;

    if (batch->position + index < DOTS)
        return true;
    interrupt_always(true);
    int status = call_look_up(batch->call, &caller, batch->names[index], &batch->entries[index]);

    interrupt_always(false);
    return status != -EINTR && status != -EACCES;
}

static void reply_entries(struct call *call, const struct listing *listing, size_t position,
                          char *buffer, size_t size)
{
    struct batch batch = {.call = call, .position = position};
    size_t used = 0;

    for (size_t i = 0; i < BATCH_MAX && position + i < listing->count + DOTS; batch.count = ++i) {
        batch.names[i] = describe(call, listing, position + i, &batch.entries[i].attr);
        used += fuse_add_direntry_plus(call->request, NULL, 0, batch.names[i], NULL, 0);
        if (used > size)
            break;
    }
    call_find_groups(call);
    parallel_for(batch.count, look_up_entry, &batch);
    used = 0;
    for (size_t i = 0; i < batch.count; i++)
        used += fuse_add_direntry_plus(call->request, buffer + used, size - used, batch.names[i],
                                       &batch.entries[i], (off_t)(position + i + 1));
    if (fuse_reply_buf(call->request, buffer, used) == 0)
        return;
    for (size_t i = 0; i < batch.count; i++)
        if (batch.entries[i].ino)
            node_forget(pointer_of(batch.entries[i].ino), 1);
}

static void read_directory(fuse_req_t request, fuse_ino_t number, size_t size, off_t position,
                           struct opened *directory, bool with_attributes)
{
    char *buffer = malloc(size);
    struct call call;
    int status = call_begin(&call, request, number);

    if (!status && !buffer)
        status = OUT_OF_MEMORY(&call.caller.error);
    if (!status && position == 0 && !directory->is_fresh)
        status = list(&call, directory);
    directory->is_fresh = false;
    if (!status)
        (with_attributes ? reply_entries : reply_names)(&call, &directory->listing,
                                                        (size_t)position, buffer, size);
    free(buffer);
    call_end(&call, status);
}

void on_readdir(fuse_req_t request, fuse_ino_t number, size_t size, off_t position,
                struct fuse_file_info *file)
{
    read_directory(request, number, size, position, pointer_of(file->fh), false);
}

/* The kernel asks this for a directory's first entries, and goes on while a program examines them.
 */
void on_readdirplus(fuse_req_t request, fuse_ino_t number, size_t size, off_t position,
                    struct fuse_file_info *file)
{
    read_directory(request, number, size, position, pointer_of(file->fh), true);
}

void on_releasedir(fuse_req_t request, fuse_ino_t number, struct fuse_file_info *file)
{
    (void)number;
    opened_free(pointer_of(file->fh));
    fuse_reply_err(request, 0);
}
