#include "client/lazy.h"

#include "client/commands.h"
#include "client/request.h"

int lazy_hold(struct efalnet *net, uint32_t portal)
{
    const struct request on = lazy_request(portal, EFALNET_LAZY_ON);
    int result = net->lazy_references[portal] ? 0 : request_send(net, &on, NULL);
    if (result == 0)
        net->lazy_references[portal]++;
    return result;
}

int lazy_release(struct efalnet *net, uint32_t portal)
{
    assert(net->lazy_references[portal] > 0);
    const struct request off = lazy_request(portal, 0);
    int result = --net->lazy_references[portal] ? 0 : connection_request(&net->conn, &off, NULL);
    return connection_is_away(&net->conn) ? 0 : result;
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
