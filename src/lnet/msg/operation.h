/* A client's PUT or GET, from its start to its final event. */
#pragma once

#include "lnet/client.h"
#include "lnet/core/node.h"

struct lnet_operation {
    struct lnet_message request; /* it belongs to whichever worker holds it */

    /* Constant from the start, but for the result in `sent`. */
    struct lnet_client *client;
    struct lnet_event sent; /* its SEND event, from which any other is made */
    bool wants_response;

    /* Constant too, but set only if it wants a response, like all else that concerns one. */
    bool send_event;
    bool truncate;
    struct lnet_buffer buffer;
    nanos deadline;

    /* A response claims the operation by swapping its cookie here for 0. So does a time-out. */
    _Atomic uint64_t awaited;
    _Atomic bool unlinked;

    /* The home worker's. */
    uint32_t generation;
    bool request_is_back;
    bool response_is_due;
    bool has_left;    /* the request has come back before, from its LND */
    nanos next_check; /* of whether the target is still there */
    struct lnet_message *response;
    struct cds_list_head awaiting_node;
};

void lnet_operations_init(struct lnet_worker *worker);

/* In the place of a finalizer. Most messages that are sent end here, so it is called directly. */
lnet_finalizer lnet_request_ended;

/* Ends the operations whose response was to come by that NI. */
void lnet_operations_abort(struct lnet_worker *home, struct lnet_ni *ni);

/* Ties an incoming ACK or REPLY to its operation. False if none waits for it from that peer. */
bool lnet_operation_claim(struct lnet_message *response);
