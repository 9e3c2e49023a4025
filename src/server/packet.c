/* The reading and writing of a session's socket. */
#include "server/session.h"

#include <errno.h>
#include <sys/socket.h>

int session_send(struct session *session, const void *head, size_t head_length, const void *rest,
                 size_t rest_length)
{
    struct iovec parts[] = {{(void *)head, head_length}, {(void *)rest, rest_length}};
    const struct msghdr packet = {.msg_iov = parts, .msg_iovlen = 2};

    if (sendmsg(session->socket, &packet, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
        return 0;
    if (errno == EAGAIN)
        return -EAGAIN;
    session_hang_up(session);
    return -EPIPE;
}

/* A full socket wakes the client as well as this would. */
NOINLINE void session_wake_client(struct session *session)
{
    const struct efalnet_wire_notice wake = {.type = EFALNET_NOTICE_WAKE};

    session_send(session, &wake, sizeof wake, NULL, 0);
}

static void take_commands(struct session *session, const uint8_t *packet, size_t length)
{
    struct efalnet_wire_command command;

    if (session->rings)
        session_end(session, -EPROTO, "a command came on the socket, where rings are in use");
    else if (length % sizeof command)
        session_end(session, -EPROTO, "a packet of %zu bytes is not whole commands of %zu", length,
                    sizeof command);
    for (size_t at = 0; at < length && !session->ending; at += sizeof command) {
        memcpy(&command, packet + at, sizeof command);
        session_count_command(session);
        session_run_command(session, &command);
    }
}

/* Returns whether it has taken over the descriptor. */
static bool take_packet(struct session *session, const uint8_t *packet, size_t length,
                        int descriptor)
{
    uint16_t type = 0;

    memcpy(&type, packet, MIN(length, sizeof type));
    if (!session->has_hello && type != EFALNET_REQUEST_HELLO) {
        session_end(session, -EPROTO, "the first packet must be HELLO");
    } else if (descriptor >= 0 && type != EFALNET_REQUEST_REGION_ADD &&
               type != EFALNET_REQUEST_RINGS) {
        session_end(session, -EPROTO, "a descriptor came with a record of type 0x%x", type);
    } else if (type >= EFALNET_COMMAND_PUT && type <= EFALNET_COMMAND_ANSWER) {
        take_commands(session, packet, length);
    } else if (type == EFALNET_NOTICE_WAKE) {
        session_take_wake(session);
    } else if (type == EFALNET_NOTICE_PAUSE || type == EFALNET_NOTICE_RESUME) {
        session_pause(session, type == EFALNET_NOTICE_PAUSE);
    } else if (type < EFALNET_REQUEST_HELLO || type > EFALNET_REQUEST_CONTROL) {
        session_end(session, -EPROTO, "unknown record type 0x%x", type);
    } else if (length < sizeof(struct efalnet_wire_request)) {
        session_end(session, -EPROTO, "a request has %zu bytes, not %zu", length,
                    sizeof(struct efalnet_wire_request));
    } else if (session->request.incomplete && type != EFALNET_REQUEST_CONTROL) {
        session_end(session, -EPROTO, "a request came between the parts of another");
    } else {
        session_take_request(session, packet, length, descriptor);
        return true;
    }
    return false;
}

/*
 * Dropping a file's last reference can block, and recvmsg() drops the descriptors that do not fit.
 * So this peeks first, and leaves a packet in the socket unless we hold all its descriptors.
 */
static int peek_descriptor(struct session *session, int *descriptor)
{
    _Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))];
    struct iovec nothing = {control, 0}; /* qemu-user skips a call that has no vector */
    struct msghdr packet = {.msg_iov = &nothing,
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = CMSG_LEN(sizeof(int))};

    if (recvmsg(session->socket, &packet, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0)
        return -errno;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&packet);

    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
        memcpy(descriptor, CMSG_DATA(header), sizeof *descriptor);
    if (!(packet.msg_flags & MSG_CTRUNC))
        return 0;
    if (*descriptor >= 0)
        session_end(session, -EPROTO, "a packet has more than one descriptor");
    else
        session_end(session, -EMFILE, "the daemon cannot take a descriptor; raise its LimitNOFILE");
    return -EPROTO;
}

bool session_read_packet(struct session *session)
{
    uint8_t bytes[EFALNET_PACKET_MAX];
    int descriptor = -1;
    int status = peek_descriptor(session, &descriptor);

    if (status == -EAGAIN)
        return false;
    ssize_t length =
        status ? 0 : recv(session->socket, bytes, sizeof bytes, MSG_DONTWAIT | MSG_TRUNC);

    if (length <= 0)
        session_hang_up(session);
    else if ((size_t)length > sizeof bytes)
        session_end(session, -EMSGSIZE, "a packet is longer than %u bytes", EFALNET_PACKET_MAX);
    else if (!session->ending && take_packet(session, bytes, (size_t)length, descriptor))
        return true;
    if (descriptor >= 0) {
        session_hang_up(session); /* so that a lingering session reads no more */
        session->rejected_descriptor = descriptor;
    }
    return true;
}
