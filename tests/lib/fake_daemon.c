#include "fake_daemon.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define RESULT_PART 100 /* short, so that most texts come in several parts */

static void notify(struct fake *fake, struct efalnet_wire_notice notice, const char *text,
                   size_t length)
{
    struct iovec parts[] = {{&notice, sizeof notice}, {(void *)text, length}};
    sendmsg(fake->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
}

static void wake(struct fake *fake)
{
    struct efalnet_wire_notice notice = {.type = EFALNET_NOTICE_WAKE};
    send(fake->socket, &notice, sizeof notice, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void answer(struct fake *fake, int status, const char *text)
{
    size_t left = strlen(text);
    do {
        size_t length = MIN(left, RESULT_PART);
        left -= length;
        wake(fake); /* One may come at any time. */
        notify(fake,
               (struct efalnet_wire_notice){EFALNET_NOTICE_RESULT, left ? EFALNET_MORE : 0, status},
               text, length);
        text += length;
    } while (left);
}

static void *map(int fd, size_t size)
{
    if (fcntl(fd, F_GET_SEALS) != F_SEAL_SHRINK)
        abort();
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    return data;
}

static void take_request(struct fake *fake, const struct efalnet_wire_request *request, int fd)
{
    switch (request->type) {
    case EFALNET_NOTICE_WAKE:
        fake->wakes++;
        return;
    case EFALNET_REQUEST_HELLO:
        answer(fake, fake->hello_status, fake->hello_status ? "speak version 9" : "");
        return;
    case EFALNET_REQUEST_CONTROL:
        answer(fake, fake->control_status, fake->control_reply);
        return;
    case EFALNET_REQUEST_RINGS:
        fake->rings = map(fd, sizeof *fake->rings);
        fake->command_ring = ring_consumer(&fake->rings->command_ring);
        fake->event_ring = ring_producer(&fake->rings->event_ring);
        break;
    case EFALNET_REQUEST_REGION_ADD:
        fake->regions[request->number].data = map(fd, request->size);
        fake->regions[request->number].size = request->size;
        break;
    case EFALNET_REQUEST_REGION_REMOVE:
        munmap(fake->regions[request->number].data, fake->regions[request->number].size);
        break;
    case EFALNET_REQUEST_LAZY:
        fake->lazy_portals &= ~(UINT64_C(1) << request->number);
        fake->lazy_portals |= (uint64_t)request->flags << request->number;
        break;
    default:
        abort();
    }
    answer(fake, 0, "");
}

static _Noreturn void end(struct fake *fake)
{
    close(fake->socket);
    pthread_exit(NULL);
}

static void take_packet(struct fake *fake)
{
    struct efalnet_wire_request request;
    char text[sizeof fake->control_request] = "";
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct iovec parts[] = {{&request, sizeof request}, {text, sizeof text - 1}};
    struct msghdr message = {
        .msg_iov = parts,
        .msg_iovlen = 2,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    if (recvmsg(fake->socket, &message, 0) <= 0)
        end(fake);
    if (*text)
        memcpy(fake->control_request, text, sizeof text);
    int fd;
    memcpy(&fd, CMSG_DATA((struct cmsghdr *)control), sizeof fd);
    take_request(fake, &request, fd);
}

static void publish(struct fake *fake)
{
    if (ring_publish(&fake->command_ring))
        wake(fake);
    if (ring_publish(&fake->event_ring))
        wake(fake);
}

static void await(struct fake *fake, struct ring_end *ring)
{
    while (!ring_available(ring)) {
        publish(fake);
        if (ring_prepare_sleep(ring))
            take_packet(fake);
        ring_cancel_sleep(ring);
    }
}

static void emit(struct fake *fake, struct efalnet_wire_event event)
{
    await(fake, &fake->event_ring);
    fake->rings->events[ring_advance(&fake->event_ring)] = event;
}

static void finish(struct fake *fake, const struct efalnet_wire_command *command, int status,
                   uint32_t length)
{
    uint16_t type = command->type == EFALNET_COMMAND_GET      ? EFALNET_EVENT_REPLY
                    : command->type == EFALNET_COMMAND_ATTACH ? EFALNET_EVENT_UNLINK
                    : command->type == EFALNET_COMMAND_SYNC   ? EFALNET_EVENT_SYNC
                    : command->flags & EFALNET_ACK            ? EFALNET_EVENT_ACK
                                                              : EFALNET_EVENT_SEND;
    emit(fake,
         (struct efalnet_wire_event){type, EFALNET_FINAL, command->slot, status, .length = length});
}

static char *buffer_of(const struct fake *fake, const struct efalnet_wire_command *command)
{
    return fake->regions[command->region].data + command->region_offset;
}

static void transfer(struct fake *fake, const struct efalnet_wire_command *command)
{
    fake->last_transfer = *command;
    uint32_t length = command->length;
    if (command->type == EFALNET_COMMAND_GET) {
        length = MIN(length, (uint32_t)fake->reply_length);
        if (length)
            memcpy(buffer_of(fake, command), fake->reply, length);
    } else if (length) {
        memcpy(fake->last_put, buffer_of(fake, command), MIN(length, sizeof fake->last_put - 1));
    }
    finish(fake, command, fake->transfer_status, length);
}

static void hold(struct fake *fake, const struct efalnet_wire_command *command)
{
    fake->held[fake->held_count++] = (struct fake_held){.command = *command};
}

static void drop(struct fake *fake, uint32_t index)
{
    memmove(&fake->held[index], &fake->held[index + 1],
            (--fake->held_count - index) * sizeof fake->held[0]);
}

static void unlink_slot(struct fake *fake, uint32_t slot)
{
    for (uint32_t i = 0; i < fake->held_count; i++) {
        const struct efalnet_wire_command *command = &fake->held[i].command;
        if (command->slot == slot) {
            finish(fake, command, command->type == EFALNET_COMMAND_ATTACH ? 0 : -ECANCELED, 0);
            drop(fake, i);
        }
    }
}

/* Gives the first entry one incoming message: a PUT, or a GET if that is all it allows. */
static void deliver(struct fake *fake)
{
    struct fake_held *held = &fake->held[0];
    struct efalnet_wire_command *entry = &held->command;
    uint32_t n = fake->delivered++;
    struct efalnet_wire_event event = {
        .type = entry->flags & EFALNET_ALLOW_PUT ? EFALNET_EVENT_PUT : EFALNET_EVENT_GET,
        .slot = entry->slot,
        .header_data = n,
        .offset = held->used,
        .length = fake_message_length(fake, n),
    };
    memset(buffer_of(fake, entry) + held->used, (int)(n % 256), event.length);
    held->used += event.length;
    if (--entry->threshold == 0 || held->used + entry->max_size > entry->length) {
        event.flags = EFALNET_FINAL;
        drop(fake, 0);
    }
    emit(fake, event);
}

static void take_command(struct fake *fake, const struct efalnet_wire_command *command)
{
    fake->highest_slot = MAX(fake->highest_slot, command->slot);
    bool attach = command->type == EFALNET_COMMAND_ATTACH;
    if (command->type == EFALNET_COMMAND_UNLINK)
        unlink_slot(fake, command->slot);
    else if (command->type == EFALNET_COMMAND_SYNC)
        finish(fake, command, 0, 0);
    else if (attach && (fake->attach_status || fake->unlink_entries))
        finish(fake, command, fake->attach_status, 0);
    else if (attach || fake->hold_transfers)
        hold(fake, command);
    else
        transfer(fake, command);
    while (fake->delivered < fake->incoming && fake->held_count)
        deliver(fake);
}

static _Noreturn void misbehave(struct fake *fake)
{
    if (fake->corrupt_count)
        fake->event_ring.count += 2 * EFALNET_RING_RECORDS;
    publish(fake);
    while (fake->corrupt_count)
        take_packet(fake);
    if (fake->goodbye)
        notify(fake, (struct efalnet_wire_notice){EFALNET_NOTICE_GOODBYE, 0, -EPROTO},
               fake->goodbye, strlen(fake->goodbye));
    end(fake);
}

static void *run(void *argument)
{
    struct fake *fake = argument;
    fake->socket = accept4(fake->listener, NULL, NULL, SOCK_CLOEXEC);
    unlink(fake->path);
    while (!fake->rings)
        take_packet(fake);
    for (;;) {
        await(fake, &fake->command_ring);
        struct efalnet_wire_command command =
            fake->rings->commands[ring_advance(&fake->command_ring)];
        take_command(fake, &command);
        if (++fake->commands == fake->end_after)
            misbehave(fake);
    }
    return NULL;
}

void fake_start(struct fake *fake)
{
    snprintf(fake->path, sizeof fake->path, "/tmp/efalnet-fake-%d.sock", getpid());
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, fake->path, sizeof fake->path);
    unlink(fake->path);
    fake->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    cr_assert_eq(bind(fake->listener, (struct sockaddr *)&address, sizeof address), 0);
    cr_assert_eq(listen(fake->listener, 1), 0);
    cr_assert_eq(pthread_create(&fake->thread, NULL, run, fake), 0);
}

void fake_stop(struct fake *fake)
{
    if (fake->listener < 0)
        return;
    shutdown(fake->listener, SHUT_RDWR); /* in case no client came */
    pthread_join(fake->thread, NULL);
    close(fake->listener);
    fake->listener = -1;
}
