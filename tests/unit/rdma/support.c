#include "support.h"

#include "base/random.h"
#include "base/rcu.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum kind {
    MEMORY,
    DEVICE,
    ADDRESS,
    KEY,
    ENDPOINT,
};

static struct made {
    enum kind kind;
    void *object;
    struct verbs_device *device;
} made[64];
static size_t made_count;

uint16_t raw_port = 9880;
void (*pump_also)(void);

const struct verbs_qp_options default_options = {
    .send_depth = 64, .receive_depth = 64, .frame_size = FRAME_SIZE, .qkey = QKEY, .rnr_retry = 7};

static void *remember(enum kind kind, void *object, struct verbs_device *device)
{
    cr_assert(object && made_count < ARRAY_LENGTH(made));
    made[made_count++] = (struct made){kind, object, device};
    return object;
}

static void close_endpoint(struct endpoint *endpoint)
{
    verbs_qp_destroy(endpoint->queue);
    for (size_t i = 0; i < endpoint->receive_count; i++)
        free(endpoint->receives[i].frame);
    free(endpoint);
}

static void release(struct made *entry)
{
    if (!entry->object)
        return;
    if (entry->kind == DEVICE)
        verbs_device_close(entry->object);
    else if (entry->kind == ADDRESS)
        verbs_ah_release(entry->device, entry->object);
    else if (entry->kind == KEY)
        verbs_mr_deregister(entry->device, entry->object);
    else if (entry->kind == ENDPOINT)
        close_endpoint(entry->object);
    if (entry->kind == KEY || entry->kind == MEMORY)
        free(entry->object);
    entry->object = NULL;
}

void undo(void *object)
{
    for (size_t i = 0; i < made_count; i++) {
        if (made[i].object == object) {
            release(&made[i]);
            return;
        }
    }
    cr_assert_fail("nothing to undo");
}

void suite_begin(void)
{
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    rcu_thread_begin();
    resources_note();
}

void suite_end(void)
{
    while (made_count > 0)
        release(&made[--made_count]);
    resources_check();
    rcu_thread_end();
}

struct in_addr host_address(int host)
{
    return (struct in_addr){htonl(0x7f000000 | ((uint32_t)getpid() << 2 & 0xffffff) | host)};
}

void host_gid(int host, uint8_t gid[16])
{
    struct in_addr address = host_address(host);

    memset(gid, 0, 16);
    gid[0] = 0xfe;
    gid[1] = 0x80;
    memcpy(gid + 12, &address, 4);
}

const char *host_device_name(int host)
{
    static char name[VERBS_NAME_MAX];

    snprintf(name, sizeof name, "soft:%s", inet_ntoa(host_address(host)));
    return name;
}

uint8_t *pattern(size_t length, unsigned seed)
{
    uint64_t *words = remember(MEMORY, calloc(length / 8 + 1, 8), NULL);
    struct random random = {seed};

    for (size_t i = 0; i <= length / 8; i++)
        words[i] = random_next(&random);
    return (uint8_t *)words;
}

struct verbs_device *open_device(int host)
{
    struct verbs_device *device = NULL;
    struct error error = {0};

    cr_assert_eq(verbs_device_open(host_device_name(host), &device, &error), 0, "%s", error.text);
    return remember(DEVICE, device, NULL);
}

struct verbs_ah *address_of(struct verbs_device *device, int host)
{
    struct verbs_ah *address = NULL;
    struct error error = {0};
    uint8_t gid[16];

    host_gid(host, gid);
    cr_assert_eq(verbs_ah_acquire(device, gid, &address, &error), 0, "%s", error.text);
    return remember(ADDRESS, address, device);
}

struct verbs_mr *register_memory(struct verbs_device *device, void *memory, size_t length,
                                 enum verbs_access access)
{
    struct verbs_mr key;
    struct error error = {0};
    struct verbs_mr *kept;

    cr_assert_eq(verbs_mr_register(device, memory, length, access, &key, &error), 0, "%s",
                 error.text);
    kept = remember(KEY, malloc(sizeof *kept), device);
    *kept = key;
    return kept;
}

struct endpoint *open_endpoint(struct verbs_device *device, const struct verbs_qp_options *options)
{
    struct verbs_qp *queue = NULL;
    struct error error = {0};
    struct endpoint *endpoint;

    cr_assert_eq(verbs_qp_create(device, options, &queue, &error), 0, "%s", error.text);
    endpoint = remember(ENDPOINT, calloc(1, sizeof *endpoint), device);
    endpoint->queue = queue;
    return endpoint;
}

static void record(struct endpoint *endpoint, const struct verbs_completion *completion)
{
    if (endpoint->send_count == LOG_MAX || endpoint->receive_count == LOG_MAX)
        cr_assert_fail("too many completions");
    if (completion->is_receive) {
        uint8_t *copy = calloc(1, completion->length + 1);

        memcpy(copy, completion->frame, completion->length);
        endpoint->receives[endpoint->receive_count++] = (struct logged){*completion, copy};
    } else {
        endpoint->sends[endpoint->send_count++].completion = *completion;
    }
}

void pump(void)
{
    if (pump_also)
        pump_also();
    for (size_t i = 0; i < made_count; i++) {
        struct endpoint *endpoint = made[i].object;
        struct verbs_completion completions[16];
        size_t count;

        if (made[i].kind != ENDPOINT || !endpoint || endpoint->stalled)
            continue;
        count = verbs_qp_poll(endpoint->queue, completions, ARRAY_LENGTH(completions));
        for (size_t j = 0; j < count; j++)
            record(endpoint, &completions[j]);
    }
}

void send_text(struct endpoint *from, const struct verbs_destination *to, const char *text,
               uint64_t tag)
{
    strcpy((char *)verbs_qp_next_frame(from->queue), text); /* NOLINT(*strcpy): short texts */
    verbs_qp_send(from->queue, to, (uint32_t)strlen(text), (struct verbs_wr_context){from, tag});
    verbs_qp_flush(from->queue);
}

void read_into(struct endpoint *from, const struct verbs_destination *to,
               const struct verbs_mr *sink, const struct verbs_mr *source, uint32_t length,
               uint64_t tag)
{
    struct verbs_read read = {sink->base, source->base, sink->key, source->key, length};

    verbs_qp_read(from->queue, to, &read, (struct verbs_wr_context){from, tag});
    verbs_qp_flush(from->queue);
}

const struct verbs_completion *completion_of(struct endpoint *endpoint, uint64_t tag)
{
    for (size_t i = 0;; i++) {
        PUMP_UNTIL(i < endpoint->send_count);
        if (endpoint->sends[i].completion.context.tag == tag)
            return &endpoint->sends[i].completion;
    }
}

struct couple open_couple(const struct verbs_qp_options *options)
{
    struct couple couple = {.near_device = open_device(1), .far_device = open_device(2)};

    couple.near = open_endpoint(couple.near_device, options);
    couple.far = open_endpoint(couple.far_device, options);
    couple.to_far = (struct verbs_destination){address_of(couple.near_device, 2),
                                               verbs_qp_number(couple.far->queue), QKEY};
    couple.to_near = (struct verbs_destination){address_of(couple.far_device, 1),
                                                verbs_qp_number(couple.near->queue), QKEY};
    return couple;
}

static int bound_socket(int host, uint16_t port)
{
    struct sockaddr_in local = {AF_INET, htons(port), host_address(host), {0}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    const int on = 1;

    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    cr_assert_eq(bind(fd, (struct sockaddr *)&local, sizeof local), 0);
    return fd;
}

int raw_listen(int host)
{
    int fd = bound_socket(host, raw_port);

    cr_assert_eq(listen(fd, 8), 0);
    return fd;
}

int raw_connect(int from_host, int to_host)
{
    struct sockaddr_in remote = {AF_INET, htons(raw_port), host_address(to_host), {0}};
    int fd = bound_socket(from_host, 0);

    cr_assert_eq(connect(fd, (struct sockaddr *)&remote, sizeof remote), 0);
    return fd;
}

bool is_readable(int fd, int milliseconds)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, milliseconds) == 1;
}

int raw_accept(int listener)
{
    PUMP_UNTIL(is_readable(listener, 0));
    return accept(listener, NULL, NULL);
}

void raw_write(int fd, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t moved =
            send(fd, (const uint8_t *)bytes + done, length - done, MSG_DONTWAIT | MSG_NOSIGNAL);

        if (moved > 0)
            done += moved;
        else if (errno == EAGAIN)
            pump();
        else
            cr_assert_fail("send: %s", strerror(errno));
    }
}

bool raw_read(int fd, void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t moved = recv(fd, (uint8_t *)bytes + done, length - done, MSG_DONTWAIT);

        if (moved > 0)
            done += moved;
        else if (moved < 0 && errno == EAGAIN)
            pump();
        else
            return false;
    }
    return true;
}

bool raw_is_closed(int fd)
{
    uint8_t byte;

    return !raw_read(fd, &byte, 1);
}

int raw_other_end(int fd)
{
    struct sockaddr_in ours = {0};

    getsockname(fd, (struct sockaddr *)&ours, &(socklen_t){sizeof ours});
    for (int other = 0;; other++) {
        struct sockaddr_in its_peer = {0};

        getpeername(other, (struct sockaddr *)&its_peer, &(socklen_t){sizeof its_peer});
        if (its_peer.sin_port == ours.sin_port && its_peer.sin_addr.s_addr == ours.sin_addr.s_addr)
            return other;
    }
}

void raw_await_arrival(int fd)
{
    is_readable(raw_other_end(fd), -1);
}

void raw_reset(int fd)
{
    struct pollfd hang_up = {.fd = raw_other_end(fd)};

    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(fd);
    poll(&hang_up, 1, -1);
}

static void put(uint8_t *bytes, size_t size, uint64_t value)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(value >> 8 * i);
}

static uint64_t get(const uint8_t *bytes, size_t size)
{
    uint64_t value = 0;

    for (size_t i = 0; i < size; i++)
        value |= (uint64_t)bytes[i] << 8 * i;
    return value;
}

void raw_encode(struct raw_header header, uint8_t bytes[32])
{
    memcpy(bytes, (const uint8_t[]){'S', 'R', 'D', '1'}, 4);
    put(bytes + 4, 1, header.kind);
    put(bytes + 5, 1, header.status);
    put(bytes + 6, 2, header.tag);
    put(bytes + 8, 2, header.requester);
    put(bytes + 10, 2, header.responder);
    put(bytes + 12, 4, header.qkey);
    put(bytes + 16, 4, header.length);
    put(bytes + 20, 4, header.key);
    put(bytes + 24, 8, header.address);
}

void raw_write_header(int fd, struct raw_header header)
{
    uint8_t bytes[32];

    raw_encode(header, bytes);
    raw_write(fd, bytes, sizeof bytes);
}

struct raw_header raw_read_header(int fd)
{
    uint8_t bytes[32] = {0};

    if (!raw_read(fd, bytes, sizeof bytes) || memcmp(bytes, "SRD1", 4) != 0)
        cr_assert_fail("no header came");
    return (struct raw_header){get(bytes + 4, 1),  get(bytes + 5, 1),  get(bytes + 6, 2),
                               get(bytes + 8, 2),  get(bytes + 10, 2), get(bytes + 12, 4),
                               get(bytes + 16, 4), get(bytes + 20, 4), get(bytes + 24, 8)};
}

struct raw_header raw_answer(struct raw_header request, uint64_t status, uint64_t length)
{
    request.kind = RAW_ANSWER;
    request.status = status;
    request.length = length;
    return request;
}
