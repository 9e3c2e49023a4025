/* The handle, and the requests that concern it as a whole. */
#include "client/client.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

const char *efalnet_version(void)
{
    return EFALNETD_VERSION;
}

static const char *default_socket(void)
{
    const char *path = secure_getenv("EFALNET_SOCKET");
    return path && *path ? path : EFALNET_DEFAULT_SOCKET;
}

static int share_rings(struct efalnet *net)
{
    void *rings = NULL;
    int fd = shared_memory_create("efalnet-rings", sizeof *net->rings, &rings);
    if (fd < 0)
        return fd;
    net->rings = rings;
    net->commands = ring_producer(&net->rings->command_ring);
    net->events = ring_consumer(&net->rings->event_ring);
    struct request request = {.record.type = EFALNET_REQUEST_RINGS, .fd = &fd};
    int result = connection_request(net, &request, NULL);
    close(fd);
    return result;
}

int efalnet_open(const char *socket_path, struct efalnet **net)
{
    *net = NULL;
    struct efalnet *new = calloc(1, sizeof *new);
    if (!new)
        return client_fail_errno("make a handle");
    new->socket = new->poll_fd = new->ready_fd = -1;
    new->backlog.item_size = sizeof(struct efalnet_wire_command);
    new->kept.item_size = sizeof(struct efalnet_event);

    int result = connection_open(new, socket_path ? socket_path : default_socket());
    if (result == 0)
        result = share_rings(new);
    if (result < 0)
        efalnet_close(new);
    else
        *net = new;
    return result;
}

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

void efalnet_close(struct efalnet *net)
{
    if (!net)
        return;
    close_if_open(net->poll_fd);
    close_if_open(net->ready_fd);
    close_if_open(net->socket);
    inboxes_free(net);
    offers_free(net);
    for (uint32_t i = 0; i < EFALNET_REGIONS; i++)
        if (net->regions[i])
            region_free(net->regions[i]);
    if (net->rings)
        munmap(net->rings, sizeof *net->rings);
    fifo_free(&net->backlog);
    fifo_free(&net->kept);
    free(net->slots.array);
    free(net);
}

static int request_lazy(struct efalnet *net, uint32_t portal, uint16_t flags)
{
    struct request request = {
        .record = {.type = EFALNET_REQUEST_LAZY, .flags = flags, .number = portal},
    };
    return connection_request(net, &request, NULL);
}

int lazy_hold(struct efalnet *net, uint32_t portal)
{
    int result = net->lazy_holds[portal] ? 0 : request_lazy(net, portal, EFALNET_LAZY_ON);
    if (result == 0)
        net->lazy_holds[portal]++;
    return result;
}

int lazy_release(struct efalnet *net, uint32_t portal)
{
    return --net->lazy_holds[portal] ? 0 : request_lazy(net, portal, 0);
}

int efalnet_set_lazy(struct efalnet *net, uint32_t portal, int lazy)
{
    int result = commands_check_portal(portal);
    if (result < 0 || net->asked_lazy[portal] == (lazy != 0))
        return result;
    result = lazy ? lazy_hold(net, portal) : lazy_release(net, portal);
    net->asked_lazy[portal] = lazy && result == 0;
    return result;
}

int efalnet_control(struct efalnet *net, const char *request, char **reply)
{
    *reply = NULL;
    struct request control = {.record.type = EFALNET_REQUEST_CONTROL, .text = request};
    if (strlen(request) > EFALNET_CONTROL_MAX)
        return CLIENT_FAIL(-EMSGSIZE, "a control request has at most %u bytes",
                           EFALNET_CONTROL_MAX);
    return connection_request(net, &control, reply);
}
