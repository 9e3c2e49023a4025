#include "client/served_file.h"

#include "client/commands.h"
#include "client/segment.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

struct demand {
    uint64_t ticket; /* 0 if the daemon has given the GET up */
    uint64_t position;
    uint32_t length;
    struct efalnet_nid reader;
    uint32_t reader_buffers; /* how many its reader holds */
};

int served_file_open(struct served_file *file, struct efalnet *net, int fd)
{
    *file = (struct served_file){
        .net = net,
        .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0),
        .demands.item_size = sizeof(struct demand),
    };
    if (file->fd < 0 || fstat(file->fd, &file->at_open) < 0)
        return client_fail_errno("offer that descriptor");
    if (!S_ISREG(file->at_open.st_mode))
        return CLIENT_FAIL(-EINVAL, "only a regular file or a memfd can be offered");
    if ((uint64_t)file->at_open.st_size >= SEGMENTS_END)
        return CLIENT_FAIL(-EFBIG, "an offered file must be below 65535 times 2 GiB");
    if (pread(file->fd, &(char){0}, 1, 0) < 0)
        return client_fail_errno("read the file");
    return 0;
}

void served_file_close(struct served_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    fifo_free(&file->demands);
}

static bool has_changed(const struct served_file *file)
{
    struct stat now;

    return fstat(file->fd, &now) < 0 || now.st_size != file->at_open.st_size ||
           now.st_mtim.tv_sec != file->at_open.st_mtim.tv_sec ||
           now.st_mtim.tv_nsec != file->at_open.st_mtim.tv_nsec;
}

int served_file_read(struct served_file *file, char *data, size_t length, uint64_t position)
{
    for (size_t done = 0; done < length && !file->failure;) {
        ssize_t count = pread(file->fd, data + done, length - done, (off_t)(position + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            file->failure = count == 0 ? -ESTALE : -errno;
    }
    /* A write sets the time before it changes the data, so the check follows the read. */
    if (!file->failure && has_changed(file))
        file->failure = -ESTALE;
    return file->failure;
}

int served_file_fail(const struct served_file *file)
{
    if (file->failure == -ESTALE)
        return CLIENT_FAIL(-ESTALE, "the file was changed or truncated while it was served");
    return CLIENT_FAIL(file->failure, "cannot read the file: %s", strerror(-file->failure));
}

static void refuse(struct served_file *file, uint64_t ticket)
{
    commands_answer(file->net,
                    (struct efalnet_wire_command){.flags = EFALNET_REFUSE, .header_data = ticket});
}

static bool is_same_nid(const struct efalnet_nid *one, const struct efalnet_nid *other)
{
    return memcmp(one, other, sizeof *one) == 0;
}

/* Gives the buffer to the GET of its reader that has this ticket, or frees it with the ticket 0. */
static void set_ticket(struct served_file *file, uint32_t buffer, uint64_t ticket)
{
    int change = ticket ? 1 : -1;

    assert(!ticket != !file->tickets[buffer]);
    file->tickets[buffer] = ticket;
    file->buffers_used += change;
    for (size_t i = 0; i < file->demands.length; i++) {
        struct demand *demand = fifo_at(&file->demands, i);

        if (is_same_nid(&demand->reader, &file->readers[buffer]))
            demand->reader_buffers += change;
    }
}

static void answer(struct served_file *file, const struct demand *demand, uint32_t buffer)
{
    uint64_t size = (uint64_t)file->at_open.st_size;
    uint64_t offset = (uint64_t)buffer * EFALNET_MTU;
    uint32_t length = (uint32_t)MIN(demand->length, size - MIN(demand->position, size));

    if (demand->position > size ||
        served_file_read(file, file->buffers + offset, length, demand->position) < 0) {
        refuse(file, demand->ticket);
        return;
    }
    file->readers[buffer] = demand->reader;
    set_ticket(file, buffer, demand->ticket);
    commands_answer(file->net, (struct efalnet_wire_command){
                                   .length = length,
                                   .region_offset = offset,
                                   .header_data = demand->ticket,
                               });
}

/* The lowest free buffer is used first, so that few pages are touched. */
static uint32_t find_buffer(const struct served_file *file, uint64_t ticket)
{
    uint32_t buffer = 0;

    while (buffer < SERVED_FILE_BUFFERS && file->tickets[buffer] != ticket)
        buffer++;
    return buffer;
}

/* A reader may hold as many buffers as are free, so one that stalls leaves some for the others. */
static void answer_waiting(struct served_file *file)
{
    size_t kept = 0;

    for (size_t i = 0; i < file->demands.length; i++) {
        const struct demand demand = *(struct demand *)fifo_at(&file->demands, i);

        if (!demand.ticket)
            continue;
        if (demand.reader_buffers < SERVED_FILE_BUFFERS - file->buffers_used)
            answer(file, &demand, find_buffer(file, 0));
        else
            *(struct demand *)fifo_at(&file->demands, kept++) = demand;
    }
    file->demands.length = kept;
}

static void begin_get(struct served_file *file, const struct efalnet_event *event)
{
    struct demand *demand = fifo_push(&file->demands);

    if (!demand) {
        refuse(file, event->header_data);
        return;
    }
    *demand = (struct demand){
        .ticket = event->header_data,
        .position = event->large_offset,
        .length = MIN(event->requested_length, EFALNET_MTU),
        .reader = event->initiator,
    };
    for (uint32_t i = 0; i < SERVED_FILE_BUFFERS; i++)
        demand->reader_buffers +=
            file->tickets[i] && is_same_nid(&file->readers[i], &demand->reader);
}

static void end_get(struct served_file *file, uint64_t ticket)
{
    uint32_t buffer = find_buffer(file, ticket);

    if (buffer < SERVED_FILE_BUFFERS) {
        set_ticket(file, buffer, 0);
        return;
    }
    for (size_t i = 0; i < file->demands.length; i++) {
        struct demand *demand = fifo_at(&file->demands, i);

        if (demand->ticket == ticket)
            demand->ticket = 0;
    }
}

void served_file_take(struct served_file *file, const struct efalnet_event *event)
{
    if (file->restarts != file->net->restarts) {
        file->restarts = file->net->restarts;
        file->demands.length = 0;
        file->buffers_used = 0;
        memset(file->tickets, 0, sizeof file->tickets);
    }
    if (event->type == EFALNET_EVENT_DEMAND)
        begin_get(file, event);
    else if (event->type == EFALNET_EVENT_GET && event->header_data)
        end_get(file, event->header_data);
    answer_waiting(file);
}
