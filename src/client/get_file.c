/*
 * A large GET into a ring of buffers, which is written to a descriptor in order. The target's file
 * record, if it has one, gives the total, and shows at the end that all came from one offer.
 */
#include "client/blocking.h"
#include "client/commands.h"
#include "client/deadline.h"
#include "client/large.h"
#include "client/queue.h"
#include "client/region.h"
#include "client/segment.h"
#include "client/wait.h"

#include <endian.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define RING_PIECES 16U
#define RECORD_TRIES 3U
#define PROGRESS_INTERVAL_MS 100

struct download {
    struct efalnet *net;
    struct efalnet_transfer get; /* its region holds the ring, and then the record */
    uint64_t ring_size;
    int fd;
    efalnet_id id;        /* 0 once it has ended */
    efalnet_id record_id; /* 0 unless the record is being read */
    struct file_record record;
    unsigned record_tries;
    efalnet_progress *progress;
    void *context;
    nanos progress_due;
    uint64_t written;
    uint64_t total;
    int status;
    int write_error; /* an errno */
};

static int write_all(int fd, const char *data, size_t length)
{
    while (length) {
        ssize_t count = write(fd, data, length);
        if (count < 0 && errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (count < 0 && errno != EINTR)
            return errno;
        data += MAX(count, 0);
        length -= MAX(count, 0);
    }
    return 0;
}

/* A pipe has no MSG_NOSIGNAL. A SIGPIPE that was pending before is the program's, and stays. */
static int write_without_signal(int fd, const char *data, size_t length)
{
    sigset_t sigpipe;
    sigset_t blocked;
    sigset_t pending;

    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe, &blocked);
    sigpending(&pending);
    int code = write_all(fd, data, length);

    if (code == EPIPE && !sigismember(&pending, SIGPIPE))
        sigtimedwait(&sigpipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    return code;
}

static efalnet_id queue_record(const struct download *download)
{
    struct efalnet_transfer get = download->get;

    get.offset = download->ring_size;
    get.length = sizeof download->record;
    get.match_bits = segment_bits(get.match_bits, SEGMENT_OF_RECORD);
    get.flags &= EFALNET_EXACT_NID;
    return commands_transfer(download->net, &get, EFALNET_COMMAND_GET);
}

static bool has_record(const struct download *download)
{
    return le64toh(download->record.magic) == FILE_RECORD_MAGIC;
}

static event_handler on_record;

static void read_record(struct download *download)
{
    efalnet_id id = queue_record(download);

    commands_set_handler(download->net, id, on_record, download);
    download->record_id = MAX(id, 0);
    download->record_tries++;
}

static bool on_record(void *owner, struct efalnet_event *event)
{
    struct download *download = owner;

    download->record_id = 0;
    if (event->status && event->status != -ENODATA && download->id &&
        download->record_tries < RECORD_TRIES)
        read_record(download);
    if (event->status == 0 && event->length == sizeof download->record)
        memcpy(&download->record, event->data, sizeof download->record);
    if (!has_record(download))
        return false;
    uint64_t size = le64toh(download->record.size);

    download->total = MIN(download->total, size - MIN(size, download->get.large_offset));
    if (download->id)
        large_transfer_take_record(download->net, download->id, download->total);
    return false;
}

static void write_out(struct download *download, uint64_t end)
{
    while (download->written < end && !download->write_error) {
        uint64_t length = MIN(end - download->written, EFALNET_MTU);

        download->write_error = write_without_signal(
            download->fd, download->get.region->data + download->written % download->ring_size,
            length);
        download->written += length;
    }
    if (download->write_error)
        commands_force_unlink(download->net, download->id);
}

static void report_progress(struct download *download)
{
    if (!download->progress || !download->id || monotonic_now() < download->progress_due)
        return;
    download->progress_due = deadline_after(PROGRESS_INTERVAL_MS);
    if (download->progress(download->context, download->written, download->total))
        commands_force_unlink(download->net, download->id);
}

static bool on_progress(void *owner, struct efalnet_event *event)
{
    struct download *download = owner;

    if (event->flags & EFALNET_FINAL) {
        download->id = 0;
        download->status = event->status;
        return false;
    }
    write_out(download, event->large_length);
    report_progress(download);
    return false;
}

static bool has_ended(const void *owner)
{
    return !((const struct download *)owner)->id;
}

static bool is_idle(const void *owner)
{
    return has_ended(owner) && !((const struct download *)owner)->record_id;
}

static int run(struct download *download)
{
    struct efalnet *net = download->net;
    efalnet_id id = large_transfer(net, &download->get, EFALNET_COMMAND_GET, download->ring_size);

    if (commands_set_handler(net, id, on_progress, download) < 0)
        return (int)id;
    download->id = id;
    download->progress_due = deadline_after(PROGRESS_INTERVAL_MS);
    /* It leaves with the first piece. What fits one message needs no record. */
    if (download->total > EFALNET_MTU)
        read_record(download);
    while (download->id) {
        wait_until_own(net, has_ended, download,
                       download->progress ? deadline_remaining_ms(download->progress_due) : -1);
        report_progress(download);
    }
    commands_force_unlink(net, download->record_id);
    return wait_until_ended(net, is_idle, download);
}

/* A piece that was resent could have come from a later offer of another file. */
static int check_record(struct download *download)
{
    struct efalnet_event reply;
    int status = -ETIMEDOUT;

    for (int tries = 0; tries < 2 && status && status != -ENODATA; tries++) {
        int result = blocking_finish(download->net, queue_record(download), &reply);
        status = result < 0 ? result : reply.status;
    }
    if (status)
        return status;
    bool same = reply.length == sizeof download->record &&
                memcmp(reply.data, &download->record, sizeof download->record) == 0;
    return same && download->written == download->total ? 0 : -ESTALE;
}

static int explain(const struct download *download, int status)
{
    const struct efalnet_transfer *get = &download->get;
    char nid[EFALNET_NID_TEXT_SIZE];

    if (download->write_error)
        return CLIENT_FAIL(-download->write_error, "cannot write the data: %s",
                           strerror(download->write_error));
    if (!download->written)
        return blocking_fail("GET from", get, status);
    return CLIENT_FAIL(
        status,
        "GET from %s (portal %u, match bits %#" PRIx64 ") failed after %" PRIu64 " bytes: %s",
        efalnet_nid_format(&get->target, nid), get->portal, get->match_bits, download->written,
        status == -ENODATA || status == -ETIMEDOUT
            ? "the server no longer answers; it has stopped, or its file has changed"
            : efalnet_status_text(status));
}

int64_t efalnet_get_file(struct efalnet *net, const struct efalnet_transfer *get, int fd,
                         efalnet_progress *progress, void *context)
{
    struct download download = {.net = net,
                                .get = *get,
                                .fd = fd,
                                .total = get->length,
                                .progress = progress,
                                .context = context};
    int result = queue_check_transfer(get, true);

    if (result == 0 && (get->region || get->offset))
        result = CLIENT_FAIL(-EINVAL, "efalnet_get_file() takes no region and no offset in one");
    if (result < 0)
        return result;
    download.get.flags |= EFALNET_PROGRESS | EFALNET_TRUNCATE;
    download.get.length = MIN(get->length, SEGMENTS_END - MIN(get->large_offset, SEGMENTS_END));
    download.ring_size = MIN(get->length / EFALNET_MTU + 1, RING_PIECES) * EFALNET_MTU;
    result = efalnet_region_create(net, download.ring_size + sizeof download.record,
                                   EFALNET_REGION_SINK, &download.get.region);
    if (result == 0)
        result = run(&download);
    if (result == 0 && !download.status && !download.write_error && has_record(&download))
        download.status = check_record(&download);
    if (result == 0 && (download.status || download.write_error))
        result = explain(&download, download.status);

    const struct error_text cause = client_error;
    efalnet_region_destroy(download.get.region);
    client_error = cause;
    return result < 0 ? result : (int64_t)download.written;
}
