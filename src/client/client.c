/* Opening and closing a handle, and control requests. */
#include "client/callers.h"
#include "client/inbox.h"
#include "client/offer.h"
#include "client/reconnect.h"
#include "client/region.h"
#include "client/request.h"
#include "client/service.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

const char *efalnet_version(void)
{
    return EFALNETD_VERSION;
}

static const char *default_socket(void)
{
    const char *path = secure_getenv("EFALNET_SOCKET");
    return path && *path ? path : EFALNET_DEFAULT_SOCKET;
}

int efalnet_open(const char *socket_path, struct efalnet **net)
{
    return efalnet_connect(socket_path, 0, net);
}

int efalnet_connect(const char *socket_path, uint32_t flags, struct efalnet **net)
{
    *net = NULL;
    if (flags & ~EFALNET_RECONNECT)
        return CLIENT_FAIL(-EINVAL, "a handle's only flag is EFALNET_RECONNECT");
    struct efalnet *new = calloc(1, sizeof *new);
    if (!new)
        return client_fail_errno("make a handle");
    new->next_expiry = new->retry_at = NEVER;
    new->slots.saves = flags &EFALNET_RECONNECT;
    new->pending_commands.item_size = sizeof(struct efalnet_wire_command);
    new->deferred.item_size = sizeof(struct efalnet_event);

    int result = connection_open(&new->conn, socket_path ? socket_path : default_socket());
    if (result == 0)
        result = reconnect_share_rings(new);
    new->conn.reconnects = new->slots.saves;
    if (result < 0)
        efalnet_close(new);
    else
        *net = new;
    return result;
}

void efalnet_close(struct efalnet *net)
{
    if (!net)
        return;
    service_finish_replies(net);
    connection_close(&net->conn);
    callers_free(net);
    inboxes_free(net);
    offers_free(net);
    for (uint32_t i = 0; i < EFALNET_REGIONS; i++)
        if (net->regions[i])
            region_free(net->regions[i]);
    if (net->rings)
        munmap(net->rings, rings_size(true));
    fifo_free(&net->pending_commands);
    fifo_free(&net->deferred);
    slots_free(&net->slots);
    free(net);
}

int efalnet_control(struct efalnet *net, const char *request, char **reply)
{
    *reply = NULL;
    struct request control = {.record.type = EFALNET_REQUEST_CONTROL, .text = request};
    if (strlen(request) > EFALNET_CONTROL_MAX)
        return CLIENT_FAIL(-EMSGSIZE, "a control request has at most %u bytes",
                           EFALNET_CONTROL_MAX);
    return request_send(net, &control, reply);
}
