#include "kernel.h"

#include "base/list.h"
#include "server/closer.h"

#include <errno.h>
#include <ev.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <linux/tcp.h>

#define FIRST_DESCRIPTOR (1 << 30) /* above any real one */
#define FILES_MAX 16384U
#define WATCHERS_MAX 256U

FAKE(socket);
FAKE(bind);
FAKE(listen);
FAKE(connect);
FAKE(accept4);
FAKE(shutdown);
FAKE(close);
FAKE(setsockopt);
FAKE(getsockopt);
FAKE(recv);
FAKE(recvmsg);
FAKE(send);
FAKE(sendmsg);
FAKE(epoll_create1);
FAKE(epoll_ctl);
FAKE(epoll_wait);
FAKE(eventfd);
FAKE(eventfd_read);
FAKE(eventfd_write);
FAKE(timerfd_create);
FAKE(timerfd_settime);
FAKE(ev_io_start);
FAKE(ev_io_stop);
FAKE(ev_run);
FAKE(getrlimit64);
FAKE(chmod);
FAKE(closer_take);
FAKE(closer_take_connection);

/* glibc declares that poll() only writes the entries. */
int fake_poll(struct pollfd *entries, nfds_t count, int timeout) __asm__("__wrap_poll");

struct interest {
    struct file *file;
    struct epoll_event event;
};

struct file {
    struct socket socket;
    enum kind {
        UNCONNECTED,
        LISTENER,
        BACKLOGGED,
        CONNECTED,
        EPOLL,
        COUNTER
    } kind;
    bool keeps_boundaries;
    uint64_t count; /* of a counter or a backlog, or the bytes written */
    struct cds_list_head backlog;
    struct cds_list_head node;  /* in its listener's backlog */
    struct interest *interests; /* of an epoll set */
    size_t interest_count;
    int descriptor;
};

static struct file *files[FILES_MAX];
static struct socket *sockets[FILES_MAX];

static struct {
    size_t most_files;
    size_t file_count;
    size_t socket_count;
    void (*observer)(struct socket *socket);
    struct {
        struct ev_loop *loop;
        ev_io *io;
    } watchers[WATCHERS_MAX];
    size_t watcher_count;
    fd_set passed; /* the real descriptors that the product has received, and not closed */
    size_t passed_count;
    bool busy;
} kernel;

void bytes_append(struct bytes *bytes, const void *data, size_t length)
{
    if (length == 0)
        return;
    if (bytes->length + length > bytes->capacity) {
        bytes->capacity = MAX(bytes->length + length, 2 * bytes->capacity);
        bytes->data = reallocarray(bytes->data, bytes->capacity, 1);
        REQUIRE(bytes->data);
    }
    memcpy(bytes->data + bytes->length, data, length);
    bytes->length += length;
}

void bytes_consume(struct bytes *bytes, size_t length)
{
    bytes->length -= length;
    if (length && bytes->length)
        memmove(bytes->data, bytes->data + length, bytes->length);
}

static int fail(int code)
{
    errno = code;
    return -1;
}

static int open_file(enum kind kind)
{
    if (kernel.file_count == kernel.most_files)
        return fail(EMFILE);
    struct file *file = calloc(1, sizeof *file);

    REQUIRE(file);
    file->kind = kind;
    file->socket.may_read = file->socket.may_write = UNLIMITED;
    CDS_INIT_LIST_HEAD(&file->backlog);
    files[kernel.file_count] = file;
    return file->descriptor = FIRST_DESCRIPTOR + (int)kernel.file_count++;
}

static void observe(struct file *file)
{
    if (kernel.observer && file->kind == CONNECTED)
        kernel.observer(&file->socket);
}

static struct file *file_of(int descriptor)
{
    size_t index = (size_t)descriptor - FIRST_DESCRIPTOR;

    REQUIRE(index < kernel.file_count && !files[index]->socket.closed);
    return files[index];
}

/* The product takes a descriptor's number for a count, and keeps callers to 3/4 of the limit. */
int fake_getrlimit64(__rlimit_resource_t resource, struct rlimit64 *limit)
{
    int status = real_getrlimit64(resource, limit);

    if (resource == RLIMIT_NOFILE)
        limit->rlim_cur = (FIRST_DESCRIPTOR + kernel.most_files / 2) / 3 * 4;
    return status;
}

/* The far end */

void kernel_begin(size_t most_files, void (*observer)(struct socket *socket))
{
    kernel.most_files = MIN(most_files, FILES_MAX);
    kernel.observer = observer;
}

static struct file *find_listener(const union socket_address *address)
{
    for (size_t i = 0; i < kernel.file_count; i++) {
        const struct socket *socket = &files[i]->socket;

        if (files[i]->kind == LISTENER && !socket->closed &&
            (!address || memcmp(&address->local, &socket->bound.local, sizeof address->local) == 0))
            return files[i];
    }
    return NULL;
}

struct socket *kernel_call(const union socket_address *address)
{
    struct file *listener = find_listener(address);
    int descriptor = listener ? open_file(BACKLOGGED) : -1;

    if (descriptor < 0)
        return NULL;
    struct file *file = file_of(descriptor);

    file->keeps_boundaries = listener->keeps_boundaries;
    list_join(&file->node, &listener->backlog);
    listener->count++;
    return sockets[kernel.socket_count++] = &file->socket;
}

size_t kernel_socket_count(void)
{
    return kernel.socket_count;
}

struct socket *kernel_socket(size_t index)
{
    return index < kernel.socket_count ? sockets[index] : NULL;
}

bool kernel_was_busy(void)
{
    bool busy = kernel.busy;

    kernel.busy = false;
    return busy;
}

void kernel_end(void)
{
    REQUIRE(kernel.watcher_count == 0 && kernel.passed_count == 0);
    for (size_t i = 0; i < kernel.file_count; i++) {
        struct file *file = files[i];

        REQUIRE(file->socket.closed);
        free(file->socket.input.data);
        free(file->socket.output.data);
        free(file->interests);
        free(file);
    }
    memset(&kernel, 0, sizeof kernel);
}

/* Making and ending connections */

int fake_socket(int domain, int type, int protocol)
{
    int descriptor = open_file(UNCONNECTED);

    (void)protocol;
    if (descriptor >= 0)
        file_of(descriptor)->keeps_boundaries = domain == AF_UNIX && (type & SOCK_SEQPACKET);
    return descriptor;
}

int fake_bind(int descriptor, const struct sockaddr *address, socklen_t size)
{
    REQUIRE(file_of(descriptor)->kind == UNCONNECTED && address && size);
    memcpy(&file_of(descriptor)->socket.bound, address, MIN(size, sizeof(union socket_address)));
    return 0;
}

int fake_listen(int descriptor, int backlog)
{
    REQUIRE(backlog > 0);
    file_of(descriptor)->kind = LISTENER;
    return 0;
}

int fake_connect(int descriptor, const struct sockaddr *address, socklen_t size)
{
    struct file *file = file_of(descriptor);

    file->kind = CONNECTED;
    file->socket.outgoing = file->socket.connecting = true;
    memcpy(&file->socket.remote, address, MIN(size, sizeof file->socket.remote));
    sockets[kernel.socket_count++] = &file->socket;
    observe(file);
    return fail(EINPROGRESS);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the system call's signature */
int fake_accept4(int descriptor, struct sockaddr *address, socklen_t *size, int flags)
{
    struct file *listener = file_of(descriptor);

    REQUIRE(listener->kind == LISTENER && flags & SOCK_NONBLOCK);
    if (listener->count == 0)
        return fail(EAGAIN);
    struct file *file = CONTAINER_OF(list_pop(&listener->backlog), struct file, node);

    file->kind = CONNECTED;
    listener->count--;
    if (address)
        memcpy(address, &file->socket.remote, MIN(*size, sizeof file->socket.remote));
    return file->descriptor;
}

int fake_shutdown(int descriptor, int how)
{
    file_of(descriptor)->socket.shut = true;
    file_of(descriptor)->socket.ended |= how == SHUT_RDWR;
    observe(file_of(descriptor));
    return 0;
}

/* The connections in a listener's backlog are reset with it. */
static void close_file(struct file *file)
{
    for (struct cds_list_head *node; (node = list_pop(&file->backlog));) {
        struct file *waiting = CONTAINER_OF(node, struct file, node);

        waiting->kind = CONNECTED;
        waiting->socket.closed = waiting->socket.resets = true;
        observe(waiting);
    }
    file->socket.closed = true;
    observe(file);
}

int fake_close(int descriptor)
{
    if (descriptor >= FIRST_DESCRIPTOR) {
        close_file(file_of(descriptor));
        return 0;
    }
    if (descriptor >= 0 && descriptor < FD_SETSIZE && FD_ISSET(descriptor, &kernel.passed)) {
        FD_CLR(descriptor, &kernel.passed);
        kernel.passed_count--;
    }
    return real_close(descriptor);
}

int fake_setsockopt(int descriptor, int level, int name, const void *value, socklen_t size)
{
    REQUIRE(value && size);
    file_of(descriptor)->socket.resets |= level == SOL_SOCKET && name == SO_LINGER;
    return 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the system call's signature */
int fake_getsockopt(int descriptor, int level, int name, void *value, socklen_t *size)
{
    const struct file *file = file_of(descriptor);
    const struct socket *socket = &file->socket;

    if (level == IPPROTO_TCP && name == TCP_INFO)
        *(struct tcp_info *)value = (struct tcp_info){
            .tcpi_bytes_acked = file->count - socket->output.length,
            .tcpi_unacked = socket->output.length != 0,
            .tcpi_notsent_bytes = socket->may_write == 0,
            .tcpi_retransmits = socket->stalled,
        };
    else if (level == SOL_SOCKET && name == SO_PEERCRED)
        *(struct ucred *)value = (struct ucred){0, socket->user, socket->user};
    else if (level == SOL_SOCKET && name == SO_PEERGROUPS)
        *size = 0;
    else
        return fail(ENOPROTOOPT);
    return 0;
}

int fake_chmod(const char *path, mode_t mode)
{
    REQUIRE(*path && !(mode & S_IRWXO));
    return 0;
}

/* No thread is needed, since no close() here blocks. */
void fake_closer_take(struct closer *closer, int descriptor)
{
    REQUIRE(closer && close(descriptor) == 0);
}

void fake_closer_take_connection(struct closer *closer, int socket)
{
    fake_closer_take(closer, socket);
}

/* Moving bytes */

static void spend(size_t *allowance, size_t length)
{
    if (*allowance != UNLIMITED)
        *allowance -= MIN(length, *allowance);
    kernel.busy = true;
}

static size_t scatter(const struct msghdr *message, const uint8_t *data, size_t length)
{
    size_t moved = 0;

    for (size_t i = 0; i < message->msg_iovlen && moved < length; i++) {
        size_t piece = MIN(message->msg_iov[i].iov_len, length - moved);

        if (message->msg_iov[i].iov_base) /* else it is being discarded */
            memcpy(message->msg_iov[i].iov_base, data + moved, piece);
        moved += piece;
    }
    return moved;
}

static void pass_descriptors(const struct packet *packet, struct msghdr *message)
{
    struct cmsghdr *control = CMSG_FIRSTHDR(message);
    size_t room = control ? (message->msg_controllen - CMSG_LEN(0)) / sizeof(int) : 0;
    size_t count = MIN(packet->descriptor_count, room);

    message->msg_flags |= count < packet->descriptor_count ? MSG_CTRUNC : 0;
    message->msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0;
    for (size_t i = 0; i < count; i++) {
        int copy = dup(packet->descriptors[i]);

        REQUIRE(copy >= 0 && copy < FD_SETSIZE);
        FD_SET(copy, &kernel.passed);
        kernel.passed_count++;
        *control = (struct cmsghdr){CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(control) + i * sizeof copy, &copy, sizeof copy);
    }
}

static size_t read_packet(struct socket *socket, struct msghdr *message, int flags)
{
    struct packet packet;

    memcpy(&packet, socket->input.data, sizeof packet);
    size_t moved = scatter(message, socket->input.data + sizeof packet, packet.length);

    message->msg_flags = moved < packet.length ? MSG_TRUNC : 0;
    pass_descriptors(&packet, message);
    if (!(flags & MSG_PEEK)) {
        bytes_consume(&socket->input, sizeof packet + packet.length);
        spend(&socket->may_read, moved);
    }
    return flags & MSG_TRUNC ? packet.length : moved;
}

ssize_t fake_recvmsg(int descriptor, struct msghdr *message, int flags)
{
    struct file *file = file_of(descriptor);
    struct socket *socket = &file->socket;
    size_t moved = socket->connecting ? 0 : MIN(socket->input.length, socket->may_read);

    if (moved == 0) {
        message->msg_controllen = 0;
        if (!socket->ended)
            return fail(EAGAIN);
        return socket->error ? fail(socket->error) : 0;
    }
    if (file->keeps_boundaries)
        return (ssize_t)read_packet(socket, message, flags);
    REQUIRE(!(flags & MSG_PEEK));
    moved = scatter(message, socket->input.data, moved);
    bytes_consume(&socket->input, moved);
    spend(&socket->may_read, moved);
    observe(file);
    return (ssize_t)moved;
}

ssize_t fake_recv(int descriptor, void *data, size_t length, int flags)
{
    struct iovec part = {data, length};

    return fake_recvmsg(descriptor, &(struct msghdr){.msg_iov = &part, .msg_iovlen = 1}, flags);
}

ssize_t fake_sendmsg(int descriptor, const struct msghdr *message, int flags)
{
    struct file *file = file_of(descriptor);
    struct socket *socket = &file->socket;
    struct packet packet = {0};

    REQUIRE(flags & MSG_NOSIGNAL);
    if (socket->error || file->socket.shut)
        return fail(socket->error ? socket->error : EPIPE);
    if (socket->connecting || socket->may_write == 0)
        return fail(EAGAIN);
    for (size_t i = 0; i < message->msg_iovlen; i++)
        packet.length += message->msg_iov[i].iov_len;
    if (file->keeps_boundaries)
        bytes_append(&socket->output, &packet, sizeof packet);
    else
        packet.length = MIN(packet.length, socket->may_write);
    for (size_t i = 0, left = packet.length; left; i++) {
        size_t piece = MIN(message->msg_iov[i].iov_len, left);

        bytes_append(&socket->output, message->msg_iov[i].iov_base, piece);
        left -= piece;
    }
    file->count += packet.length;
    spend(&socket->may_write, packet.length);
    observe(file);
    return (ssize_t)packet.length;
}

ssize_t fake_send(int descriptor, const void *data, size_t length, int flags)
{
    struct iovec part = {(void *)data, length};

    return fake_sendmsg(descriptor, &(struct msghdr){.msg_iov = &part, .msg_iovlen = 1}, flags);
}

int fake_eventfd(unsigned count, int flags)
{
    REQUIRE(count == 0 && flags & EFD_NONBLOCK);
    return open_file(COUNTER);
}

int fake_eventfd_read(int descriptor, eventfd_t *value)
{
    *value = file_of(descriptor)->count;
    file_of(descriptor)->count = 0;
    return *value ? 0 : fail(EAGAIN);
}

int fake_eventfd_write(int descriptor, eventfd_t value)
{
    file_of(descriptor)->count += value;
    kernel.busy = true;
    return 0;
}

/* A timer only ends a sleep, and nothing here sleeps. */
int fake_timerfd_create(int clock, int flags)
{
    (void)clock, (void)flags;
    return open_file(COUNTER);
}

int fake_timerfd_settime(int descriptor, int flags, const struct itimerspec *setting,
                         struct itimerspec *old)
{
    (void)flags;
    REQUIRE(file_of(descriptor) && setting && !old);
    return 0;
}

/* Readiness, which is always level-triggered. poll() and epoll number events alike. */

static uint32_t events_of(const struct file *file, uint32_t wanted)
{
    const struct socket *socket = &file->socket;
    uint32_t events = 0;

    if (socket->closed || socket->connecting)
        return 0;
    if (file->kind != CONNECTED)
        return file->count ? wanted & EPOLLIN : 0;
    if (socket->input.length && socket->may_read)
        events |= EPOLLIN;
    if (socket->may_write || file->socket.shut)
        events |= EPOLLOUT;
    if (socket->ended)
        events |=
            EPOLLIN | EPOLLRDHUP | (file->keeps_boundaries || file->socket.shut ? EPOLLHUP : 0);
    if (socket->error)
        events |= EPOLLOUT | EPOLLERR | EPOLLHUP;
    return events & (wanted | EPOLLERR | EPOLLHUP);
}

int fake_poll(struct pollfd *entries, nfds_t count, int timeout)
{
    REQUIRE(count == 1 && timeout == 0);
    entries->revents = (short)events_of(file_of(entries->fd), entries->events);
    return entries->revents != 0;
}

int fake_epoll_create1(int flags)
{
    (void)flags;
    return open_file(EPOLL);
}

int fake_epoll_ctl(int set, int operation, int descriptor, struct epoll_event *event)
{
    struct file *epoll = file_of(set);
    struct file *file = file_of(descriptor);
    size_t at = 0;

    REQUIRE(epoll->kind == EPOLL && file->kind != EPOLL);
    while (at < epoll->interest_count && epoll->interests[at].file != file)
        at++;
    if ((operation == EPOLL_CTL_ADD) == (at < epoll->interest_count))
        return fail(operation == EPOLL_CTL_ADD ? EEXIST : ENOENT);
    if (operation == EPOLL_CTL_ADD)
        epoll->interests =
            reallocarray(epoll->interests, ++epoll->interest_count, sizeof *epoll->interests);
    REQUIRE(epoll->interests);
    epoll->interests[at] = operation == EPOLL_CTL_DEL ? epoll->interests[--epoll->interest_count]
                                                      : (struct interest){file, *event};
    return 0;
}

int fake_epoll_wait(int set, struct epoll_event *events, int most, int timeout)
{
    const struct file *epoll = file_of(set);
    int count = 0;

    REQUIRE(timeout == 0);
    for (size_t i = 0; i < epoll->interest_count && count < most; i++) {
        events[count] = epoll->interests[i].event;
        events[count].events = events_of(epoll->interests[i].file, events[count].events);
        count += events[count].events != 0;
    }
    return count;
}

void fake_ev_io_start(struct ev_loop *loop, ev_io *io)
{
    if (io->active)
        return;
    REQUIRE(kernel.watcher_count < WATCHERS_MAX);
    kernel.watchers[kernel.watcher_count].loop = loop;
    kernel.watchers[kernel.watcher_count].io = io;
    io->active = (int)++kernel.watcher_count;
}

void fake_ev_io_stop(struct ev_loop *loop, ev_io *io)
{
    if (!io->active)
        return;
    REQUIRE(kernel.watchers[io->active - 1].loop == loop);
    kernel.watchers[io->active - 1] = kernel.watchers[--kernel.watcher_count];
    kernel.watchers[io->active - 1].io->active = io->active;
    io->active = 0;
}

static bool is_ready(const ev_io *io)
{
    const struct file *file = file_of(io->fd);
    struct epoll_event event;

    if (file->kind == EPOLL)
        return fake_epoll_wait(io->fd, &event, 1, 0) > 0;
    return events_of(file, io->events & EV_READ ? EPOLLIN : EPOLLOUT) != 0;
}

void kernel_visit_ready_loops(void (*visit)(struct ev_loop *loop))
{
    for (size_t i = 0; i < kernel.watcher_count; i++) {
        if (is_ready(kernel.watchers[i].io))
            visit(kernel.watchers[i].loop);
    }
}

/* A watcher that a callback moves to an earlier place waits for the next loop iteration. */
int fake_ev_run(struct ev_loop *loop, int flags)
{
    REQUIRE(flags == EVRUN_NOWAIT);
    for (size_t i = 0; i < kernel.watcher_count; i++) {
        ev_io *io = kernel.watchers[i].io;

        if (kernel.watchers[i].loop == loop && is_ready(io)) {
            kernel.busy = true;
            io->cb(loop, io, io->events & (EV_READ | EV_WRITE));
        }
    }
    return 0;
}
