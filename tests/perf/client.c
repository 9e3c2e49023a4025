#include "client.h"

#include "lib/verify.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define RESTS_MAX 100

static void await_result(struct client *client)
{
    struct {
        struct efalnet_wire_notice notice;
        char text[256];
    } packet = {0};

    for (int rests = 0; packet.notice.type != EFALNET_NOTICE_RESULT; rests++) {
        VERIFY(rests < RESTS_MAX, "the daemon does not answer a request");
        rig_rest(0);
        recv(client->socket, &packet, sizeof packet - 1, MSG_DONTWAIT);
    }
    VERIFY(packet.notice.status == 0, "%s", packet.text);
}

/* `descriptor` may be -1. */
static void request(struct client *client, struct efalnet_wire_request record, int descriptor)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {0};
    struct msghdr packet = {.msg_iov = &(struct iovec){&record, sizeof record}, .msg_iovlen = 1};

    if (descriptor >= 0) {
        packet.msg_control = control;
        packet.msg_controllen = sizeof control;
        *CMSG_FIRSTHDR(&packet) = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof descriptor),
                                                   .cmsg_level = SOL_SOCKET,
                                                   .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(CMSG_FIRSTHDR(&packet)), &descriptor, sizeof descriptor);
    }
    VERIFY(sendmsg(client->socket, &packet, 0) > 0, "cannot send a request: %m");
    await_result(client);
}

static void *share(struct client *client, struct efalnet_wire_request record, size_t size)
{
    int descriptor = memfd_create("cost", MFD_ALLOW_SEALING);

    VERIFY(ftruncate(descriptor, (off_t)size) == 0 &&
               fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK) == 0,
           "cannot make a memfd: %m");
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);

    VERIFY(memory != MAP_FAILED, "cannot map a memfd: %m");
    request(client, record, descriptor);
    close(descriptor);
    return memory;
}

static void add_region(struct client *client, enum client_region number, uint16_t flags)
{
    const struct efalnet_wire_request record = {EFALNET_REQUEST_REGION_ADD, flags, number,
                                                EFALNET_MTU};

    client->regions[number] = share(client, record, EFALNET_MTU);
}

void client_open(struct client *client, enum end end)
{
    struct rig_node *rig = &rig_nodes[end];
    const struct efalnet_wire_request hello = {.type = EFALNET_REQUEST_HELLO,
                                               .number = EFALNET_PROTOCOL_VERSION};

    /* No client leaves, so the daemon deals them to its workers in turn. */
    client->wakeup = &rig->wakeups[rig->client_count++ % rig->node->settings.workers];
    client->socket = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    VERIFY(connect(client->socket, (struct sockaddr *)&rig->address, sizeof rig->address) == 0,
           "cannot connect: %m");
    request(client, hello, -1);
    client->rings = share(client, (struct efalnet_wire_request){.type = EFALNET_REQUEST_RINGS},
                          sizeof *client->rings);
    client->commands = ring_producer(&client->rings->command_ring);
    client->events = ring_consumer(&client->rings->event_ring);
    add_region(client, CLIENT_SOURCE, EFALNET_REGION_SOURCE);
    add_region(client, CLIENT_SINK, EFALNET_REGION_SINK);
}

static void publish(struct client *client, struct ring_end *ring)
{
    const struct efalnet_wire_notice wake = {.type = EFALNET_NOTICE_WAKE};

    if (ring_publish(ring))
        client->wakeup->socket |= send(client->socket, &wake, sizeof wake, 0) > 0;
}

void client_queue(struct client *client, const struct efalnet_wire_command *command)
{
    VERIFY(ring_available(&client->commands), "a command ring is full");
    client->rings->commands[ring_advance(&client->commands)] = *command;
}

void client_submit(struct client *client)
{
    publish(client, &client->commands);
    client->wakeup->commands |=
        atomic_load_explicit(client->commands.their_count, memory_order_relaxed) !=
        client->commands.count;
}

unsigned client_take_events(struct client *client, uint32_t length)
{
    unsigned count = 0;

    while (ring_available(&client->events)) {
        const struct efalnet_wire_event *event =
            &client->rings->events[ring_advance(&client->events)];

        VERIFY(event->status == 0, "an event of type %u failed: %s", event->type,
               strerror(-event->status));
        count += event->length == length;
    }
    publish(client, &client->events);
    return count;
}
