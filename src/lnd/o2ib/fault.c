/* The steps at which the operator's fault rules can fire. */
#include "lnet/diag/fault.h"

#include "lnd/o2ib/descriptor.h"
#include "lnd/o2ib/internal.h"

#define STEP_CONNREQ 1U
#define STEP_CONNACK 2U
#define STEP_NOOP 3U

static unsigned step_of(uint8_t type)
{
    return type < O2IB_NOOP ? STEP_CONNREQ + type - O2IB_CONNREQ : STEP_NOOP + type - O2IB_NOOP;
}

static uint8_t type_of(unsigned step)
{
    return (uint8_t)(step < STEP_NOOP ? O2IB_CONNREQ + step - STEP_CONNREQ
                                      : O2IB_NOOP + step - STEP_NOOP);
}

_Static_assert(STEP_NOOP + O2IB_TYPE_WRITE - O2IB_NOOP == O2IB_STEP_WRITE, "the last step");

const char *o2ib_step_name(unsigned step)
{
    return step == O2IB_STEP_WRITE ? "WRITE" : o2ib_type_name(type_of(step));
}

const char *o2ib_check_step(unsigned step, enum lnet_fault_action action)
{
    uint8_t type = type_of(step);
    bool fails = action == LNET_FAULT_FAIL_POST || action == LNET_FAULT_FAIL_COMPLETION;

    if (step == STEP_CONNREQ)
        return action == LNET_FAULT_FAIL_POST ? NULL : "takes only fail_post";
    if (step == STEP_CONNACK)
        return action == LNET_FAULT_STATUS ? NULL : "takes only status, the reason of a reject";
    if (step == O2IB_STEP_WRITE)
        return fails ? NULL
                     : "takes fail_post or fail_completion; a withheld WRITE would deliver wrong "
                       "bytes";
    if (type == O2IB_GET_REQ)
        return action == LNET_FAULT_IGNORE ? NULL : "takes only ignore, since we never send one";
    if (action == LNET_FAULT_NO_BUFFER)
        return "does not take no_buffer on o2ib, whose credits promise a buffer";
    if (action == LNET_FAULT_STATUS && type != O2IB_PUT_NAK && type != O2IB_PUT_DONE &&
        type != O2IB_GET_DONE)
        return "carries no status; CONNACK, PUT_NAK, PUT_DONE and GET_DONE do";
    return NULL;
}

COLD const struct lnet_fault *o2ib_fault_at(const struct o2ib_peer *peer, uint8_t type,
                                            enum lnet_fault_action action)
{
    return lnet_fault_at_step(o2ib_worker(peer), o2ib_peer_ni(peer), &peer->lnet.nid, step_of(type),
                              action);
}

COLD bool o2ib_fault_fails(struct o2ib_connection *connection, uint8_t type,
                           enum lnet_fault_action action)
{
    if (!o2ib_fault_at(connection->peer, type, action))
        return false;
    o2ib_connection_fail(connection, -ECOMM, "a fault rule has failed a work request");
    return true;
}
