/* The socket: connecting, requests and their results, the doorbell, and the daemon's end. */
#include "client/client.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

/* A daemon that is stopped or stuck still has a socket, so the first steps have a time limit. */
#define GREETING_SECONDS 5

/* A packet from the daemon. The text is in net->packet, and is not terminated. */
struct notice {
    struct efalnet_wire_notice record;
    const char *text;
    size_t length;
};

void connection_end(struct efalnet *net, enum connection_state state, const char *format, ...)
{
    if (net->state == CONNECTION_OPEN) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(net->end_cause, sizeof net->end_cause, format, arguments);
        va_end(arguments);
        /* Not closed: it stays readable, for those who poll. */
        shutdown(net->socket, SHUT_RDWR);
    }
    if (state > net->state)
        net->state = state;
}

static ssize_t receive_packet(struct efalnet *net)
{
    /* A daemon that left packets unread shows as a reset, ahead of its GOODBYE. */
    ssize_t size;
    do
        size = recv(net->socket, net->packet, sizeof net->packet, MSG_DONTWAIT);
    while (size < 0 && errno == ECONNRESET);
    return size;
}

/* Returns false if there is nothing to read, or the connection has ended. */
static bool receive_notice(struct efalnet *net, struct notice *notice)
{
    ssize_t size = receive_packet(net);
    if (size < 0 && errno == EAGAIN)
        return false;
    if (size < (ssize_t)sizeof notice->record) {
        connection_end(net, CONNECTION_DRAINING, "%s", efalnet_status_text(-ESHUTDOWN));
        return false;
    }
    memcpy(&notice->record, net->packet, sizeof notice->record);
    notice->text = net->packet + sizeof notice->record;
    notice->length = (size_t)size - sizeof notice->record;
    if (notice->record.type != EFALNET_NOTICE_GOODBYE)
        return true;
    connection_end(net, CONNECTION_DRAINING, "efalnetd closed the connection: %.*s",
                   (int)notice->length, notice->text);
    net->goodbye_status = notice->record.status;
    return false;
}

bool connection_skip_notice(struct efalnet *net)
{
    struct notice notice;
    return receive_notice(net, &notice);
}

void connection_drain(struct efalnet *net)
{
    while (connection_skip_notice(net))
        continue;
}

void connection_wake_daemon(struct efalnet *net)
{
    /* A full socket holds WAKEs already, and a closed one is noticed by the next wait. */
    struct efalnet_wire_notice wake = {.type = EFALNET_NOTICE_WAKE};
    send(net->socket, &wake, sizeof wake, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void connection_pause(struct efalnet *net, bool paused)
{
    struct efalnet_wire_notice notice = {
        .type = paused ? EFALNET_NOTICE_PAUSE : EFALNET_NOTICE_RESUME,
    };
    while (send(net->socket, &notice, sizeof notice, MSG_NOSIGNAL) < 0 && errno == EINTR)
        continue;
    net->paused = paused;
}

static int send_part(struct efalnet *net, const struct request *request, size_t length)
{
    struct iovec parts[] = {
        {(void *)&request->record, sizeof request->record},
        {(void *)request->text, length},
    };
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    if (request->fd) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        header->cmsg_len = CMSG_LEN(sizeof(int));
        memcpy(CMSG_DATA(header), request->fd, sizeof(int));
    }
    while (sendmsg(net->socket, &message, MSG_NOSIGNAL) < 0) {
        if (errno == EPIPE || errno == ECONNRESET)
            return 0; /* The wait for the result finds out why. */
        if (errno != EINTR)
            return client_fail_errno("send a request to efalnetd");
    }
    return 0;
}

static int send_request(struct efalnet *net, const struct request *request)
{
    const size_t room = EFALNET_PACKET_MAX - sizeof request->record;
    size_t left = request->text ? strlen(request->text) : 0;
    struct request part = *request;

    part.record.flags |= EFALNET_MORE;
    for (; left > room; left -= room, part.text += room) {
        int result = send_part(net, &part, room);
        if (result < 0) {
            connection_end(net, CONNECTION_DRAINING, "%s", efalnet_error()); /* it is half sent */
            return result;
        }
    }
    part.record = request->record;
    return send_part(net, &part, left);
}

static int await_result(struct efalnet *net, int64_t deadline, struct notice *notice)
{
    while (net->state == CONNECTION_OPEN) {
        if (receive_notice(net, notice)) {
            if (notice->record.type == EFALNET_NOTICE_RESULT)
                return 0;
            continue;
        }
        struct pollfd readable = {.fd = net->socket, .events = POLLIN};
        if (poll(&readable, 1, deadline_remaining_ms(deadline)) == 0) {
            connection_end(net, CONNECTION_DRAINING,
                           "efalnetd does not answer; check whether it is stopped or stuck");
            return CLIENT_FAIL(-ETIMEDOUT, "%s", net->end_cause);
        }
    }
    return CLIENT_FAIL(-ESHUTDOWN, "%s", net->end_cause);
}

/* Writes the text of all of a result's parts to `text`. */
static int read_result(struct efalnet *net, int64_t deadline, FILE *text, int *status)
{
    struct notice notice;
    do {
        int result = await_result(net, deadline, &notice);
        if (result < 0)
            return result;
        fwrite(notice.text, 1, notice.length, text);
    } while (notice.record.flags & EFALNET_MORE);
    *status = notice.record.status;
    return ferror(text) ? CLIENT_FAIL(-ENOMEM, "no memory for efalnetd's answer") : 0;
}

int connection_request(struct efalnet *net, const struct request *request, char **reply)
{
    int result = connection_check(net);
    if (result < 0)
        return result;
    char *text = NULL;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    if (!stream)
        return client_fail_errno("make a request");

    events_mark_ready(net); /* We may swallow a WAKE. */
    int status = 0;
    result = send_request(net, request);
    if (result == 0)
        result = read_result(net, deadline_after(request->timeout_ms ? request->timeout_ms : -1),
                             stream, &status);
    if ((fclose(stream) != 0 || !text) && result == 0)
        result = CLIENT_FAIL(-ENOMEM, "no memory for efalnetd's answer");
    if (result == 0 && status < 0)
        result = CLIENT_FAIL(status, "%s", *text ? text : strerror(-status));

    if (result == 0 && reply)
        *reply = text;
    else
        free(text);
    return result;
}

static const char *connect_advice(int code)
{
    switch (code) {
    case EACCES:
        return "join the group that owns that socket, or run as root";
    case EAGAIN:
        return "check whether it is stopped or stuck";
    default:
        return "start it, or set EFALNET_SOCKET to its socket";
    }
}

static int connect_to(int socket, const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(path);
    if (length == 0 || length >= sizeof address.sun_path)
        return CLIENT_FAIL(length ? -ENAMETOOLONG : -EINVAL,
                           "a socket's path has 1 to %zu bytes, not %zu; use another",
                           sizeof address.sun_path - 1, length);
    memcpy(address.sun_path, path, length);

    /* The time limit for sending is that for connecting too. */
    struct timeval limit = {.tv_sec = GREETING_SECONDS};
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    while (connect(socket, (struct sockaddr *)&address, sizeof address) < 0) {
        int code = errno;
        if (code != EINTR)
            return CLIENT_FAIL(-code, "cannot reach efalnetd at %s: %s; %s", path, strerror(code),
                               connect_advice(code));
    }
    limit.tv_sec = 0;
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    return 0;
}

int connection_open(struct efalnet *net, const char *path)
{
    net->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (net->socket < 0)
        return client_fail_errno("make a socket");
    int result = connect_to(net->socket, path);
    if (result < 0)
        return result;
    struct request hello = {
        .record = {.type = EFALNET_REQUEST_HELLO, .number = EFALNET_PROTOCOL_VERSION},
        .timeout_ms = GREETING_SECONDS * 1000,
    };
    result = connection_request(net, &hello, NULL);
    return result < 0 && net->goodbye_status < 0 ? net->goodbye_status : result;
}
