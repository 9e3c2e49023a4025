#include "lib/raw.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define DESCRIPTORS_MAX 253 /* the kernel's */

struct raw *raw_connect(const struct daemon *daemon)
{
    struct raw *raw = zeroed(sizeof *raw);
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof address.sun_path, "%s", daemon->socket_path);
    raw->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    cr_assert_eq(connect(raw->socket, (struct sockaddr *)&address, sizeof address), 0);
    return raw;
}

struct raw *raw_open(const struct daemon *daemon, enum carrier carrier)
{
    const struct efalnet_wire_request hello = {.type = EFALNET_REQUEST_HELLO, .number = 1};
    const struct efalnet_wire_request rings = {.type = EFALNET_REQUEST_RINGS};
    struct raw *raw = raw_connect(daemon);
    void *memory;

    cr_assert_eq(raw_request(raw, hello, -1), 0);
    if (carrier == BY_RINGS) {
        cr_assert_eq(raw_request(raw, rings, raw_memfd(sizeof *raw->rings, F_SEAL_SHRINK, &memory)),
                     0);
        raw->rings = memory;
        raw->commands = ring_producer(&raw->rings->command_ring);
        raw->events = ring_consumer(&raw->rings->event_ring);
    }
    return raw;
}

int raw_memfd(size_t size, int seals, void **memory)
{
    int memfd = memfd_create("efalnet-raw", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    cr_assert(ftruncate(memfd, (off_t)size) == 0 && fcntl(memfd, F_ADD_SEALS, seals) == 0);
    if (memory) {
        *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
        cr_assert_neq(*memory, MAP_FAILED);
    }
    return memfd;
}

void raw_send(struct raw *raw, const void *bytes, size_t length, const int *descriptors,
              size_t descriptor_count)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(DESCRIPTORS_MAX * sizeof(int))] = {0};
    struct iovec part = {(void *)bytes, length};
    struct msghdr packet = {.msg_iov = &part, .msg_iovlen = 1};
    size_t size = descriptor_count * sizeof(int);

    if (descriptor_count) {
        struct cmsghdr *header = (struct cmsghdr *)control;

        packet.msg_control = control;
        packet.msg_controllen = CMSG_SPACE(size);
        header->cmsg_len = CMSG_LEN(size);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(header), descriptors, size);
    }
    cr_assert_eq(sendmsg(raw->socket, &packet, MSG_NOSIGNAL), (ssize_t)length);
    for (size_t i = 0; i < descriptor_count; i++)
        close(descriptors[i]);
}

/* Returns the packet's type, or 0 at the end. */
static uint16_t receive(struct raw *raw)
{
    ssize_t length;

    if (poll(&(struct pollfd){.fd = raw->socket, .events = POLLIN}, 1, PATIENCE_MS) != 1)
        cr_assert_fail("the daemon says nothing");
    /* A close with packets unread is reported once, ahead of what is still to be read here. */
    do
        length = recv(raw->socket, raw->packet.bytes, EFALNET_PACKET_MAX, 0);
    while (length < 0 && errno == ECONNRESET);
    raw->packet_length = (size_t)MAX(length, 0);
    raw->packet.bytes[raw->packet_length] = 0;
    raw->next_event = length > 0 && raw->packet.notice.type <= EFALNET_EVENT_DEMAND ? 0 : SIZE_MAX;
    return length > 0 ? raw->packet.notice.type : 0;
}

const char *raw_text(const struct raw *raw)
{
    return raw->packet.bytes + sizeof raw->packet.notice;
}

int raw_result(struct raw *raw)
{
    while (receive(raw) == EFALNET_NOTICE_WAKE)
        continue;
    cr_assert(raw->packet_length && raw->packet.notice.type == EFALNET_NOTICE_RESULT);
    if (raw->packet.notice.status)
        cr_assert_str_not_empty(raw_text(raw));
    return raw->packet.notice.status;
}

int raw_request(struct raw *raw, struct efalnet_wire_request request, int descriptor)
{
    raw_send(raw, &request, sizeof request, &descriptor, descriptor >= 0);
    return raw_result(raw);
}

uint8_t *raw_add_region(struct raw *raw, uint32_t number, size_t size, uint16_t flags)
{
    const struct efalnet_wire_request add = {EFALNET_REQUEST_REGION_ADD, flags, number, size};
    void *memory;

    cr_assert_eq(raw_request(raw, add, raw_memfd(size, F_SEAL_SHRINK, &memory)), 0);
    return memory;
}

void raw_wake(struct raw *raw)
{
    const struct efalnet_wire_notice wake = {.type = EFALNET_NOTICE_WAKE};

    send(raw->socket, &wake, sizeof wake, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool raw_try_command(struct raw *raw, struct efalnet_wire_command command)
{
    if (!raw->rings)
        return send(raw->socket, &command, sizeof command, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
    if (ring_available(&raw->commands) == 0)
        return false;
    raw->rings->commands[ring_advance(&raw->commands)] = command;
    if (ring_publish(&raw->commands))
        raw_wake(raw);
    return true;
}

void raw_command(struct raw *raw, struct efalnet_wire_command command)
{
    AWAIT(raw_try_command(raw, command));
}

static struct efalnet_wire_event event_from_ring(struct raw *raw)
{
    while (ring_available(&raw->events) == 0)
        if (ring_prepare_sleep(&raw->events))
            cr_assert_eq(receive(raw), EFALNET_NOTICE_WAKE, "%s", raw_text(raw));
    struct efalnet_wire_event event = raw->rings->events[ring_advance(&raw->events)];

    if (ring_publish(&raw->events))
        raw_wake(raw);
    return event;
}

struct efalnet_wire_event raw_event(struct raw *raw)
{
    if (raw->rings)
        return event_from_ring(raw);
    if (raw->next_event >= raw->packet_length / sizeof *raw->packet.events) {
        receive(raw);
        cr_assert_eq(raw->next_event, 0, "no event, but: %s", raw_text(raw));
    }
    return raw->packet.events[raw->next_event++];
}

void raw_expect_final(struct raw *raw, uint16_t type, uint32_t slot, int status)
{
    struct efalnet_wire_event event = raw_event(raw);

    cr_assert(event.type == type && event.slot == slot && event.status == status &&
                  event.flags == EFALNET_FINAL,
              "slot %u: event %u with status %d, not slot %u: %u with %d", event.slot, event.type,
              event.status, slot, type, status);
}

void raw_sync(struct raw *raw)
{
    raw_command(raw, COMMAND(SYNC, .slot = EFALNET_SLOTS - 1));
    raw_expect_final(raw, EFALNET_EVENT_SYNC, EFALNET_SLOTS - 1, 0);
}

void raw_expect_goodbye(struct raw *raw, int status, const char *cause)
{
    while (receive(raw) != EFALNET_NOTICE_GOODBYE)
        cr_assert_gt(raw->packet_length, 0, "closed without a GOODBYE for '%s'", cause);
    ASSERT_CONTAINS(raw_text(raw), cause);
    cr_assert_eq(raw->packet.notice.status, status);
    cr_assert_eq(receive(raw), 0);
    close(raw->socket);
}
