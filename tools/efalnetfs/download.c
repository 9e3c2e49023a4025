#include "efalnetfs/download.h"

#include "efalnetfs/progress.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define CHUNK_SIZE (UINT64_C(2) << 20) /* each thread holds one */
#define HOLE_SIZE (64U << 10)

struct transfer {
    struct caller caller;
    const struct inode *inode;
    int fd;
    bool is_sparse;

    pthread_mutex_t lock;
    pthread_cond_t turned;
    size_t turn; /* the chunk to write next; its thread alone uses what follows */
    uint64_t written;
    bool has_ended;
    int status;
    struct error error;
};

static int write_all(int fd, const uint8_t *bytes, size_t length)
{
    while (length) {
        ssize_t done = write(fd, bytes, length);

        if (done < 0)
            return -errno;
        bytes += done;
        length -= (size_t)done;
    }
    return 0;
}

static bool is_hole(const uint8_t *bytes, size_t left)
{
    static const uint8_t zeros[HOLE_SIZE];

    return left >= HOLE_SIZE && memcmp(bytes, zeros, HOLE_SIZE) == 0;
}

static int write_sparsely(int fd, const uint8_t *bytes, size_t length)
{
    int status = 0;

    for (size_t at = 0, end; !status && at < length; at = end) {
        bool skips = is_hole(bytes + at, length - at);

        end = at;
        do
            end = MIN(end + HOLE_SIZE, length);
        while (end < length && is_hole(bytes + end, length - end) == skips);
        if (!skips)
            status = write_all(fd, bytes + at, end - at);
        else if (lseek(fd, (off_t)(end - at), SEEK_CUR) < 0)
            status = -errno;
    }
    return status;
}

static int cannot_write(struct error *error, int status)
{
    return FAIL(error, status, "cannot write its copy: %s", strerror(-status));
}

static void write_chunk(struct transfer *transfer, const uint8_t *bytes, size_t length)
{
    int status = (transfer->is_sparse ? write_sparsely : write_all)(transfer->fd, bytes, length);

    if (status)
        transfer->status = cannot_write(&transfer->error, status);
    transfer->written += length;
    progress_add(0, length);
}

static ssize_t read_chunk(struct caller *caller, const struct inode *inode, uint64_t offset,
                          struct span buffer)
{
    struct inode own = {0};

    if (stop_requested())
        return FAIL(&caller->error, -EINTR, "interrupted");
    if (!buffer.bytes)
        return OUT_OF_MEMORY(&caller->error);
    ssize_t result = inode_copy(&own, inode, &caller->error);

    if (result == 0)
        result = lustre_read(caller, &own, offset, buffer);
    inode_free(&own);
    return result;
}

static bool move_chunk(void *context, size_t index)
{
    struct transfer *transfer = context;
    struct caller caller = transfer->caller;
    uint64_t offset = index * CHUNK_SIZE;
    size_t wanted = MIN(transfer->inode->size - offset, CHUNK_SIZE);
    const struct span buffer = {malloc(wanted), wanted};
    ssize_t length = read_chunk(&caller, transfer->inode, offset, buffer);

    pthread_mutex_lock(&transfer->lock);
    while (transfer->turn != index)
        pthread_cond_wait(&transfer->turned, &transfer->lock);
    pthread_mutex_unlock(&transfer->lock);
    if (!transfer->has_ended && length < 0) {
        transfer->status = (int)length;
        transfer->error = caller.error;
    } else if (!transfer->has_ended) {
        write_chunk(transfer, buffer.bytes, (size_t)length);
    }
    /* A short chunk means that the file was truncated meanwhile. */
    bool has_ended = transfer->has_ended |= transfer->status || (size_t)length < wanted;

    pthread_mutex_lock(&transfer->lock);
    transfer->turn++;
    pthread_cond_broadcast(&transfer->turned);
    pthread_mutex_unlock(&transfer->lock);
    free(buffer.bytes);
    return !has_ended;
}

static int download_open(struct caller *caller, struct inode *inode, int fd, bool is_sparse)
{
    struct transfer transfer = {.caller = *caller,
                                .inode = inode,
                                .fd = fd,
                                .is_sparse = is_sparse,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .turned = PTHREAD_COND_INITIALIZER};
    int status = lustre_complete(caller, inode);

    if (!status)
        status = lustre_restore(caller, inode);
    if (status)
        return status;
    parallel_for((inode->size + CHUNK_SIZE - 1) / CHUNK_SIZE, move_chunk, &transfer);
    if (transfer.status) {
        caller->error = transfer.error;
        return transfer.status;
    }
    /* It may end in a hole. */
    if (is_sparse && transfer.written % HOLE_SIZE == 0 && ftruncate(fd, (off_t)transfer.written))
        return cannot_write(&caller->error, -errno);
    progress_add(1, 0);
    return 0;
}

int download(struct caller *caller, struct inode *inode, int fd, bool is_sparse)
{
    struct open_handle handle;

    if (S_ISDIR(inode->mode))
        return FAIL(&caller->error, -EISDIR, "%s", strerror(EISDIR));
    int status = lustre_open(caller, inode, R_OK, &handle);

    if (status)
        return status;
    status = download_open(caller, inode, fd, is_sparse);
    lustre_close(caller, &handle);
    return status;
}
