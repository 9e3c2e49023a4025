#include "kernel.h"

#include <errno.h>
#include <ev.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <linux/tcp.h>

#define FIRST_DESCRIPTOR (1 << 30) /* above any real one */
#define FILES_MAX 64               /* for one input, since no number is used twice */
#define WATCHERS_MAX (2 * FILES_MAX)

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
REAL(close);
REAL(getrlimit64);

/* glibc declares that poll() only writes the entries. */
int fake_poll(struct pollfd *entries, nfds_t count, int timeout) __asm__("__wrap_poll");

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
    bool shut;
    uint64_t count; /* of a counter, or the bytes written */
    uint64_t members;
    struct epoll_event interests[FILES_MAX];
};

static struct {
    struct file *files[FILES_MAX];
    size_t file_count;
    struct socket *sockets[FILES_MAX];
    size_t socket_count;
    struct file *listener;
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
        bytes->data = realloc(bytes->data, bytes->capacity);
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
    if (kernel.file_count == FILES_MAX)
        return fail(EMFILE);
    struct file *file = allocate(sizeof *file);

    file->kind = kind;
    file->socket.may_read = file->socket.may_write = UNLIMITED;
    kernel.files[kernel.file_count] = file;
    return FIRST_DESCRIPTOR + (int)kernel.file_count++;
}

static struct file *file_of(int descriptor)
{
    size_t index = (size_t)descriptor - FIRST_DESCRIPTOR;

    REQUIRE(index < kernel.file_count && !kernel.files[index]->socket.closed);
    return kernel.files[index];
}

/* The product takes a descriptor's number for a count, and keeps callers to 3/4 of the limit. */
int fake_getrlimit64(__rlimit_resource_t resource, struct rlimit64 *limit)
{
    int status = real_getrlimit64(resource, limit);

    if (resource == RLIMIT_NOFILE)
        limit->rlim_cur = (FIRST_DESCRIPTOR + FILES_MAX / 2UL) / 3 * 4;
    return status;
}

/* The far end */

struct socket *kernel_call(void)
{
    int descriptor = open_file(BACKLOGGED);

    if (descriptor < 0)
        return NULL;
    file_of(descriptor)->keeps_boundaries = kernel.listener->keeps_boundaries;
    kernel.listener->count++;
    return kernel.sockets[kernel.socket_count++] = &file_of(descriptor)->socket;
}

struct socket *kernel_socket(size_t index)
{
    return index < kernel.socket_count ? kernel.sockets[index] : NULL;
}

bool kernel_pick(struct input *input, size_t *index)
{
    uint8_t age = take8(input);

    *index = kernel.socket_count ? kernel.socket_count - 1 - age % kernel.socket_count : 0;
    return kernel.socket_count > 0;
}

void kernel_change(struct input *input)
{
    static const int errors[] = {0, EPIPE, ECONNRESET, ECONNREFUSED, ETIMEDOUT};
    int error = PICK(input, errors);
    size_t index;

    if (!kernel_pick(input, &index))
        return;
    struct socket *socket = kernel.sockets[index];

    socket->connecting = false;
    socket->ended |= error != 0;
    if (error && error != EPIPE)
        socket->error = error;
}

void kernel_throttle(struct input *input)
{
    uint8_t how = take8(input);
    size_t limit = take_size(input);
    size_t index;

    if (!kernel_pick(input, &index))
        return;
    struct socket *socket = kernel.sockets[index];

    *(how & 1 ? &socket->may_write : &socket->may_read) = how & 2 ? UNLIMITED : limit;
}

void kernel_inject(struct input *input)
{
    size_t index;
    bool found = kernel_pick(input, &index);
    struct input raw = take_bytes(input, take16(input));

    trial.tainted = true;
    if (found && !kernel.sockets[index]->ended)
        bytes_append(&kernel.sockets[index]->input, raw.bytes, raw.length);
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
        struct file *file = kernel.files[i];

        REQUIRE(file->socket.closed || file->kind == BACKLOGGED);
        free(file->socket.input.data);
        free(file->socket.output.data);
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
    return 0;
}

int fake_listen(int descriptor, int backlog)
{
    REQUIRE(!kernel.listener && backlog > 0);
    kernel.listener = file_of(descriptor);
    kernel.listener->kind = LISTENER;
    return 0;
}

int fake_connect(int descriptor, const struct sockaddr *address, socklen_t size)
{
    struct file *file = file_of(descriptor);

    file->kind = CONNECTED;
    file->socket.outgoing = file->socket.connecting = true;
    memcpy(&file->socket.remote, address, MIN(size, sizeof file->socket.remote));
    kernel.sockets[kernel.socket_count++] = &file->socket;
    return fail(EINPROGRESS);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the system call's signature */
int fake_accept4(int descriptor, struct sockaddr *address, socklen_t *size, int flags)
{
    REQUIRE(file_of(descriptor)->kind == LISTENER && flags & SOCK_NONBLOCK);
    for (size_t i = 0; i < kernel.file_count; i++) {
        struct file *file = kernel.files[i];

        if (file->kind != BACKLOGGED)
            continue;
        file->kind = CONNECTED;
        kernel.listener->count--;
        if (address)
            memcpy(address, &file->socket.remote, MIN(*size, sizeof file->socket.remote));
        return FIRST_DESCRIPTOR + (int)i;
    }
    return fail(EAGAIN);
}

int fake_shutdown(int descriptor, int how)
{
    file_of(descriptor)->shut = true;
    file_of(descriptor)->socket.ended |= how == SHUT_RDWR;
    return 0;
}

int fake_close(int descriptor)
{
    if (descriptor >= FIRST_DESCRIPTOR) {
        file_of(descriptor)->socket.closed = true;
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
    (void)level, (void)name;
    REQUIRE(file_of(descriptor) && value && size);
    return 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the system call's signature */
int fake_getsockopt(int descriptor, int level, int name, void *value, socklen_t *size)
{
    const struct file *file = file_of(descriptor);
    const struct socket *socket = &file->socket;

    if (level == IPPROTO_TCP && name == TCP_INFO)
        *(struct tcp_info *)value = (struct tcp_info){.tcpi_bytes_acked = file->count,
                                                      .tcpi_notsent_bytes = socket->may_write == 0};
    else if (level == SOL_SOCKET && name == SO_PEERCRED)
        *(struct ucred *)value = (struct ucred){0, socket->user, socket->user};
    else if (level == SOL_SOCKET && name == SO_PEERGROUPS)
        *size = 0;
    else
        return fail(ENOPROTOOPT);
    return 0;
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
    if (socket->error || file->shut)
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
    if (socket->may_write || file->shut)
        events |= EPOLLOUT;
    if (socket->ended)
        events |= EPOLLIN | EPOLLRDHUP | (file->keeps_boundaries || file->shut ? EPOLLHUP : 0);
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

    REQUIRE(file_of(descriptor)->kind != EPOLL);
    uint64_t bit = UINT64_C(1) << (descriptor - FIRST_DESCRIPTOR);

    if ((operation == EPOLL_CTL_ADD) == ((epoll->members & bit) != 0))
        return fail(operation == EPOLL_CTL_ADD ? EEXIST : ENOENT);
    epoll->members = operation == EPOLL_CTL_DEL ? epoll->members & ~bit : epoll->members | bit;
    if (operation != EPOLL_CTL_DEL)
        epoll->interests[descriptor - FIRST_DESCRIPTOR] = *event;
    return 0;
}

int fake_epoll_wait(int set, struct epoll_event *events, int most, int timeout)
{
    const struct file *epoll = file_of(set);
    int count = 0;

    REQUIRE(timeout == 0);
    for (uint64_t left = epoll->members; left && count < most; left &= left - 1) {
        int index = __builtin_ctzll(left);

        events[count] = epoll->interests[index];
        events[count].events = events_of(kernel.files[index], events[count].events);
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
