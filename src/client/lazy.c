#include "client/lazy.h"

#include "client/commands.h"

static int request_lazy(struct efalnet *net, uint32_t portal, uint16_t flags)
{
    struct request request = {
        .record = {.type = EFALNET_REQUEST_LAZY, .flags = flags, .number = portal},
    };
    return connection_request(&net->conn, &request, NULL);
}

int lazy_hold(struct efalnet *net, uint32_t portal)
{
    int result = net->lazy_references[portal] ? 0 : request_lazy(net, portal, EFALNET_LAZY_ON);
    if (result == 0)
        net->lazy_references[portal]++;
    return result;
}

int lazy_release(struct efalnet *net, uint32_t portal)
{
    assert(net->lazy_references[portal] > 0);
    return --net->lazy_references[portal] ? 0 : request_lazy(net, portal, 0);
}

int efalnet_set_lazy(struct efalnet *net, uint32_t portal, int lazy)
{
    int result = commands_check_portal(portal);
    if (result < 0 || net->lazy_requested[portal] == (lazy != 0))
        return result;
    result = lazy ? lazy_hold(net, portal) : lazy_release(net, portal);
    net->lazy_requested[portal] = lazy && result == 0;
    return result;
}
