#include "client/connection.h"

#include "client/deadline.h"

#include <assert.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* A packet from the daemon. The text is in conn->packet, and is not terminated. */
struct notice {
    struct efalnet_wire_notice record;
    const char *text;
    size_t length;
};

/* The socket is not closed, so that poll() reports it as readable. */
static void shut_down(struct connection *conn, enum connection_state state)
{
    assert(state != CONNECTION_OPEN);
    shutdown(conn->socket, SHUT_RDWR);
    conn->state = MAX(conn->state, state);
    conn->needs_slot_scan = true;
}

void connection_end(struct connection *conn, enum connection_state state, const char *format, ...)
{
    if (conn->state == CONNECTION_OPEN || conn->reconnects) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(conn->end_cause, sizeof conn->end_cause, format, arguments);
        va_end(arguments);
    }
    conn->reconnects = false;
    shut_down(conn, state);
}

/* The daemon has gone, through no fault of ours. */
static void lose(struct connection *conn, const char *cause)
{
    if (conn->reconnects)
        shut_down(conn, CONNECTION_DRAINING);
    else
        connection_end(conn, CONNECTION_DRAINING, "%s", cause);
}

static ssize_t receive_packet(struct connection *conn)
{
    /* If the daemon closed with packets unread, recv() reports ECONNRESET before its GOODBYE. */
    ssize_t size;
    do
        size = recv(conn->socket, conn->packet, sizeof conn->packet, MSG_DONTWAIT);
    while (size < 0 && errno == ECONNRESET);
    return size;
}

/* Returns false if there is nothing to read, or the connection has ended. */
static bool receive_notice(struct connection *conn, struct notice *notice)
{
    ssize_t size = receive_packet(conn);
    if (size < 0 && errno == EAGAIN)
        return false;
    if (size < (ssize_t)sizeof notice->record) {
        lose(conn, efalnet_status_text(-ESHUTDOWN));
        return false;
    }
    memcpy(&notice->record, conn->packet, sizeof notice->record);
    notice->text = conn->packet + sizeof notice->record;
    notice->length = (size_t)size - sizeof notice->record;
    if (notice->record.type != EFALNET_NOTICE_GOODBYE)
        return true;
    if (conn->reconnects && notice->record.status == -ESHUTDOWN)
        shut_down(conn, CONNECTION_DRAINING);
    else
        connection_end(conn, CONNECTION_DRAINING, "efalnetd closed the connection: %.*s",
                       (int)notice->length, notice->text);
    conn->goodbye_status = notice->record.status;
    return false;
}

bool connection_skip_notice(struct connection *conn)
{
    struct notice notice;
    return receive_notice(conn, &notice);
}

void connection_wake_daemon(struct connection *conn)
{
    /*
     * Errors are ignored: a full socket already holds a WAKE, and the next wait sees a closed one.
     */
    struct efalnet_wire_notice wake = {.type = EFALNET_NOTICE_WAKE};
    send(conn->socket, &wake, sizeof wake, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void connection_pause(struct connection *conn, bool paused)
{
    struct efalnet_wire_notice notice = {
        .type = paused ? EFALNET_NOTICE_PAUSE : EFALNET_NOTICE_RESUME,
    };
    while (conn->state == CONNECTION_OPEN &&
           send(conn->socket, &notice, sizeof notice, MSG_NOSIGNAL) < 0 && errno == EINTR)
        continue;
    conn->paused = paused;
}

static int send_part(struct connection *conn, const struct request *request, size_t length)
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
    while (sendmsg(conn->socket, &message, MSG_NOSIGNAL) < 0) {
        if (errno == EPIPE || errno == ECONNRESET)
            return 0; /* await_result() reports the cause. */
        if (errno != EINTR)
            return client_fail_errno("send a request to efalnetd");
    }
    return 0;
}

static int send_request(struct connection *conn, const struct request *request)
{
    const size_t room = EFALNET_PACKET_MAX - sizeof request->record;
    size_t left = request->text ? strlen(request->text) : 0;
    struct request part = *request;

    part.record.flags |= EFALNET_MORE;
    for (; left > room; left -= room, part.text += room) {
        int result = send_part(conn, &part, room);
        if (result < 0) {
            connection_end(conn, CONNECTION_DRAINING, "%s", efalnet_error()); /* half sent */
            return result;
        }
    }
    part.record = request->record;
    return send_part(conn, &part, left);
}

static int await_result(struct connection *conn, nanos deadline, struct notice *notice)
{
    while (conn->state == CONNECTION_OPEN) {
        if (receive_notice(conn, notice)) {
            if (notice->record.type == EFALNET_NOTICE_RESULT)
                return 0;
            continue;
        }
        struct pollfd readable = {.fd = conn->socket, .events = POLLIN};
        if (poll(&readable, 1, deadline_remaining_ms(deadline)) == 0) {
            lose(conn, "efalnetd does not answer; check whether it is stopped or stuck");
            return CLIENT_FAIL(-ETIMEDOUT, "%s", conn->end_cause);
        }
    }
    return CLIENT_FAIL(-ESHUTDOWN, "%s", conn->end_cause);
}

/* Writes the text of all of a result's parts to `text`. */
static int read_result(struct connection *conn, nanos deadline, FILE *text, int *status)
{
    struct notice notice;
    do {
        int result = await_result(conn, deadline, &notice);
        if (result < 0)
            return result;
        fwrite(notice.text, 1, notice.length, text);
    } while (notice.record.flags & EFALNET_MORE);
    *status = notice.record.status;
    return ferror(text) ? CLIENT_FAIL(-ENOMEM, "no memory for efalnetd's answer") : 0;
}

int connection_request(struct connection *conn, const struct request *request, char **reply)
{
    if (conn->state != CONNECTION_OPEN)
        return CLIENT_FAIL(-ESHUTDOWN, "%s", conn->end_cause);
    char *text = NULL;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    if (!stream)
        return client_fail_errno("make a request");

    poll_fd_mark_ready(&conn->poll_fd); /* Reading the result may consume a WAKE. */
    int status = 0;
    int result = send_request(conn, request);
    if (result == 0)
        result = read_result(conn, deadline_after(request->timeout_ms ? request->timeout_ms : -1),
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

    /* SO_SNDTIMEO also limits connect(). */
    struct timeval limit = {.tv_sec = CONNECTION_TIMEOUT_MS / 1000};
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

static const struct request hello = {
    .record = {.type = EFALNET_REQUEST_HELLO, .number = EFALNET_PROTOCOL_VERSION},
    .timeout_ms = CONNECTION_TIMEOUT_MS,
};

int connection_open(struct connection *conn, const char *path)
{
    poll_fd_init(&conn->poll_fd);
    conn->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (conn->socket < 0)
        return client_fail_errno("make a socket");
    int result = connect_to(conn->socket, path);
    if (result < 0)
        return result;
    conn->path = strdup(path);
    if (!conn->path)
        return client_fail_errno("make a handle");
    result = connection_request(conn, &hello, NULL);
    return result < 0 && conn->goodbye_status < 0 ? conn->goodbye_status : result;
}

void connection_close(struct connection *conn)
{
    poll_fd_close(&conn->poll_fd);
    if (conn->socket >= 0)
        close(conn->socket);
    free(conn->path);
}

void connection_drop(struct connection *conn)
{
    assert(conn->state == CONNECTION_ENDED);
    if (conn->socket < 0)
        return;
    poll_fd_remove_socket(&conn->poll_fd, conn->socket);
    close(conn->socket);
    conn->socket = -1;
}

void connection_begin_reopen(struct connection *conn)
{
    assert(conn->socket < 0);
    conn->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (conn->socket < 0 || connect_to(conn->socket, conn->path) < 0 ||
        fcntl(conn->socket, F_SETFL, 0) < 0 || send_request(conn, &hello) < 0 ||
        poll_fd_add_socket(&conn->poll_fd, conn->socket) < 0)
        connection_drop(conn);
}

bool connection_finish_reopen(struct connection *conn)
{
    struct efalnet_wire_notice result = {0};
    ssize_t size = receive_packet(conn);

    if (size < 0 && errno == EAGAIN)
        return false;
    if (size >= (ssize_t)sizeof result)
        memcpy(&result, conn->packet, sizeof result);
    if (result.type == EFALNET_NOTICE_RESULT && result.status == 0)
        conn->state = CONNECTION_OPEN;
    else
        connection_drop(conn);
    return conn->state == CONNECTION_OPEN;
}
