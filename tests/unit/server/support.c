#include "support.h"

#include "server/closer.h"
#include "server/listener.h"

#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define SOCKET_PATH "/dev/null/socket" /* where nothing can be made or removed */
#define MEMFD_NAME "server-test"

FAKE(closer_pending);
FAKE(fcntl64);
FAKE(listener_inherit);

struct node node;
struct server *server;
struct server_policy policy;
unsigned pending_closes;

static struct {
    struct client clients[64];
    size_t client_count;
    int memfds[64];
    size_t memfd_count;
    unsigned descriptors_before;
    bool is_activated;
} world;

unsigned fake_closer_pending(struct closer *closer)
{
    REQUIRE(closer);
    return pending_closes;
}

/* The reserve is made of copies of the listener, which is no real descriptor here. */
int fake_fcntl64(int descriptor, int command, ...)
{
    va_list arguments;

    va_start(arguments, command);
    int argument =
        command == F_ADD_SEALS || command == F_DUPFD_CLOEXEC ? va_arg(arguments, int) : 0;
    va_end(arguments);
    return real_fcntl64(command == F_DUPFD_CLOEXEC ? STDERR_FILENO : descriptor, command, argument);
}

int fake_listener_inherit(struct sockaddr_un *address, struct error *error)
{
    return world.is_activated ? listener_open(address, error) : -ENOENT;
}

static unsigned open_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    unsigned count = 0;

    REQUIRE(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

int memfd_of(size_t size)
{
    int made = memfd_create(MEMFD_NAME, MFD_ALLOW_SEALING);
    int memfd = real_fcntl64(made, F_DUPFD, 1); /* which leaves 0 to the server */

    close(made);
    cr_assert(ftruncate(memfd, (off_t)size) == 0 && fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    REQUIRE(world.memfd_count < ARRAY_LENGTH(world.memfds));
    return world.memfds[world.memfd_count++] = memfd;
}

unsigned memfd_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    unsigned count = 0;
    char line[512];

    REQUIRE(maps);
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "memfd:" MEMFD_NAME) != NULL;
    fclose(maps);
    return count;
}

/* What a client hears */

static void hear_notice(struct client *client, const uint8_t *bytes, size_t length)
{
    struct efalnet_wire_notice notice;

    memcpy(&notice, bytes, sizeof notice);
    if (notice.type == EFALNET_NOTICE_WAKE) {
        client->wakes++;
        return;
    }
    client->text.length = client->text_continues ? client->text.length - 1 : 0;
    bytes_append(&client->text, bytes + sizeof notice, length - sizeof notice);
    bytes_append(&client->text, "", 1);
    client->text_continues = notice.flags & EFALNET_MORE;
    REQUIRE(notice.status == 0 || length > sizeof notice);
    if (notice.type == EFALNET_NOTICE_GOODBYE) {
        client->goodbye = notice.status;
    } else {
        client->status = notice.status;
        client->results += !client->text_continues;
    }
}

static void hear(struct client *client)
{
    struct bytes *output = &client->socket->output;
    struct packet packet;
    uint16_t type;

    for (size_t at = 0; at < output->length; at += sizeof packet + packet.length) {
        const uint8_t *bytes = output->data + at + sizeof packet;

        memcpy(&packet, output->data + at, sizeof packet);
        memcpy(&type, bytes, sizeof type);
        REQUIRE(!client->goodbye && packet.length <= EFALNET_PACKET_MAX);
        if (type <= EFALNET_EVENT_DEMAND)
            bytes_append(&client->unread_events, bytes, packet.length);
        else
            hear_notice(client, bytes, packet.length);
    }
    output->length = 0;
}

static bool is_polling(void)
{
    for (unsigned i = 0; i < node.lnet->settings.workers; i++) {
        if (!cds_list_empty(&node.lnet->workers[i].loop.pollers))
            return true;
    }
    return false;
}

void settle(void)
{
    for (unsigned rounds = 0, quiet = 0; quiet < 2; rounds++) {
        VERIFY(rounds < 1000, "the server never comes to rest");
        run_until_idle();
        rcu_wait_for_callbacks();
        quiet = kernel_was_busy() || is_polling() ? 0 : quiet + 1;
    }
    for (size_t i = 0; i < world.client_count; i++)
        hear(&world.clients[i]);
}

void wait_for(nanos duration)
{
    settle();
    now += duration;
    settle();
}

/* The beginning and the end */

static void open_server(unsigned workers)
{
    struct error error;

    node_create(&node, (struct lnet_settings){.workers = workers,
                                              .transaction_timeout = TRANSACTION_TIMEOUT,
                                              .recovery_interval = SECOND});
    for (unsigned i = 0; i < workers; i++)
        node.lnet->workers[i].loop.spin = 0; /* the clock stands still while the server works */
    VERIFY(server_open(node.lnet, SOCKET_PATH, &server, &error) == 0, "%s", error.text);
}

static void check_no_timer(const struct worker *worker, uintptr_t closed_server)
{
    const struct timer *timer;

    cds_list_for_each_entry(timer, &worker->timers, node)
        VERIFY((uintptr_t)timer - closed_server >= sizeof *server, "the server has left a timer");
}

void stop_server(void)
{
    server_stop(server);
    check_no_timer(&node.lnet->control->loop, (uintptr_t)server);
    settle();
}

static void close_server(void)
{
    const uintptr_t closed = (uintptr_t)server;

    stop_server();
    server_close(server);
    for (unsigned i = 0; i < node.lnet->settings.workers; i++)
        check_no_timer(&node.lnet->workers[i].loop, closed);
    node_destroy(&node);
}

void server_world_begin(void)
{
    mallopt(M_PERTURB, 0x5a); /* so that nothing relies on fresh memory being zero */
    kernel_begin(1024, NULL);
    world_begin(SECOND, NULL);
    policy = server_policy_default();
    close(STDIN_FILENO);
    world.descriptors_before = open_descriptors();

    int placeholder = dup(STDERR_FILENO);

    open_server(1);
    close(placeholder); /* a client's descriptors arrive as 0, which is as good as any other */
}

void server_world_restart(unsigned workers, bool is_activated)
{
    close_server();
    world.is_activated = is_activated;
    open_server(workers);
}

static void check_nothing_is_held(void)
{
    const struct user *user;

    REQUIRE(server_client_count(server) == 0 && cds_list_empty(&server->sessions));
    REQUIRE(cds_list_empty(&server->huge_regions) && cds_list_empty(&server->callers));
    for (size_t i = 0; i < LNET_WORKERS_MAX; i++)
        REQUIRE(server->load[i] == 0 && cds_list_empty(&server->trim_lists[i].sessions));
    for (size_t i = 0; i < LNET_PORTALS; i++)
        REQUIRE((uint32_t)server->portal_owners[i] == 0);
    cds_list_for_each_entry(user, &server->users, node) {
        REQUIRE(!user->connections && !user->regions && !user->memory && !user->unread);
        REQUIRE(!user->entries.taken && !user->operations.taken);
    }
}

void server_world_end(void)
{
    for (size_t i = 0; i < world.client_count; i++)
        hang_up(&world.clients[i]);
    for (int seconds = 0; seconds < 40 && server_client_count(server); seconds++)
        wait_for(SECOND);
    check_nothing_is_held();
    close_server();
    world_end();
    kernel_end();
    for (struct client *client = world.clients; client < world.clients + world.client_count;
         client++) {
        if (client->rings)
            munmap(client->rings, client->rings_size);
        free(client->unread_events.data);
        free(client->text.data);
    }
    while (world.memfd_count)
        close(world.memfds[--world.memfd_count]);
    REQUIRE(memfd_mappings() == 0 && open_descriptors() == world.descriptors_before);
}

/* What a client sends */

struct client *client_call(uid_t user)
{
    REQUIRE(world.client_count < ARRAY_LENGTH(world.clients));
    struct client *client = &world.clients[world.client_count++];

    client->socket = kernel_call(NULL);
    REQUIRE(client->socket);
    client->socket->user = user;
    return client;
}

struct client *client_open(uid_t user)
{
    struct client *client = client_call(user);

    request(client, REQUEST(HELLO, .number = EFALNET_PROTOCOL_VERSION));
    return client;
}

struct client *client_with_rings(uid_t user, uint16_t flags)
{
    struct client *client = client_open(user);
    size_t size = rings_size(flags & EFALNET_RINGS_OVERFLOW);
    int memfd = memfd_of(size);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);

    cr_assert_neq(memory, MAP_FAILED);
    cr_assert_eq(request_with(client, REQUEST(RINGS, .flags = flags), "", memfd), 0);
    client->rings = memory;
    client->rings_size = size;
    client->commands = ring_producer(&client->rings->command_ring);
    client->events = ring_consumer(&client->rings->event_ring);
    memset(client->rings->events, 0xff, sizeof client->rings->events); /* as if used before */
    return client;
}

void hang_up(struct client *client)
{
    client->socket->ended = true;
    client->socket->error = EPIPE;
    settle();
}

void queue_packet(struct client *client, const void *bytes, size_t length, int descriptor)
{
    const struct packet packet = {length, descriptor >= 0, {descriptor}};

    bytes_append(&client->socket->input, &packet, sizeof packet);
    bytes_append(&client->socket->input, bytes, length);
}

static void queue_notice(struct client *client, uint16_t type)
{
    const struct efalnet_wire_notice notice = {.type = type};

    queue_packet(client, &notice, sizeof notice, -1);
}

void notify(struct client *client, uint16_t type)
{
    queue_notice(client, type);
    settle();
}

int request_with(struct client *client, struct efalnet_wire_request record, const char *text,
                 int descriptor)
{
    struct {
        struct efalnet_wire_request record;
        char text[128];
    } packet = {.record = record};
    unsigned results = client->results;
    int length = snprintf(packet.text, sizeof packet.text, "%s", text);

    queue_packet(client, &packet, sizeof record + (size_t)length, descriptor);
    settle();
    return client->results == results ? NO_RESULT : client->status;
}

int request(struct client *client, struct efalnet_wire_request record)
{
    return request_with(client, record, "", -1);
}

int control(struct client *client, const char *json)
{
    return request_with(client, REQUEST(CONTROL, .flags = 0), json, -1);
}

int add_region(struct client *client, uint32_t number, size_t size, uint16_t flags)
{
    return request_with(client, REQUEST(REGION_ADD, .flags = flags, .number = number, .size = size),
                        "", memfd_of(size));
}

void assert_text_has(const struct client *client, const char *part)
{
    const char *text = client->text.data ? (char *)client->text.data : "";

    cr_assert_not_null(strstr(text, part), "'%s' is not in: %.900s", part, text);
}

void queue_command(struct client *client, struct efalnet_wire_command record)
{
    if (!client->rings) {
        queue_packet(client, &record, sizeof record, -1);
        return;
    }
    if (ring_available(&client->commands) == 0)
        settle();
    VERIFY(ring_available(&client->commands), "the command ring stays full");
    client->rings->commands[ring_advance(&client->commands)] = record;
    if (ring_publish(&client->commands))
        queue_notice(client, EFALNET_NOTICE_WAKE);
}

void command(struct client *client, struct efalnet_wire_command record)
{
    queue_command(client, record);
    settle();
}

/* Events */

size_t events_waiting(struct client *client)
{
    if (client->rings)
        return client->rings->event_ring.produced.value - client->events.count;
    return client->unread_events.length / sizeof(struct efalnet_wire_event) - client->events_read;
}

struct efalnet_wire_event next_event(struct client *client)
{
    struct efalnet_wire_event event;

    if (events_waiting(client) == 0)
        cr_assert_fail("no event has come");
    if (!client->rings) {
        memcpy(&event, client->unread_events.data + sizeof event * client->events_read++,
               sizeof event);
        return event;
    }
    event = client->rings->events[ring_advance(&client->events)];
    if (ring_publish(&client->events))
        queue_notice(client, EFALNET_NOTICE_WAKE);
    return event;
}

void skip_events(struct client *client, size_t count)
{
    while (count--)
        next_event(client);
    settle();
}

struct efalnet_wire_event expect_final(struct client *client, uint16_t type, int status, int line)
{
    cr_assert_gt(events_waiting(client), 0, "line %d: no event has come", line);
    struct efalnet_wire_event event = next_event(client);

    cr_assert(event.type == type && event.status == status && event.flags & EFALNET_FINAL,
              "line %d: event %u with status %d and flags %u", line, event.type, event.status,
              event.flags);
    return event;
}

int try_attach(struct client *client, struct efalnet_wire_command entry)
{
    command(client, entry);
    return events_waiting(client) ? next_event(client).status : 0;
}

struct outcome *put_from_node(uint32_t portal, uint64_t header_data)
{
    struct outcome *outcome = node_run(&node, (struct lnet_operation_spec){
                                                  .type = LNET_PUT,
                                                  .target = &nid_loopback,
                                                  .pid = LNET_PID,
                                                  .portal = portal,
                                                  .header_data = header_data,
                                                  .timeout = TIMEOUT,
                                                  .ack = true,
                                              });

    settle();
    return outcome;
}
