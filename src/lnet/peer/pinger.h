/* Portal 0: answers pings, takes pushes, and sends both. It lives on the control thread. */
#pragma once

#include "lnet/core/node.h"

struct lnet_query;

/* `ping` is the peer's answer to a ping that has succeeded, and otherwise NULL. */
typedef void lnet_query_done(struct lnet_node *node, const struct lnet_query *query, int status,
                             const struct ping *ping);

/* In the order in which queries leave. */
enum lnet_query_class {
    LNET_QUERY_URGENT = -1, /* other queries may be waiting for it, so it never expires unsent */
    LNET_QUERY_NORMAL,
    LNET_QUERY_BACKGROUND, /* it tests a path, and no message needs it */
    LNET_QUERY_BULK,       /* one of a user's many */
};

struct lnet_query {
    struct nid target;
    const struct lnet_ni *source; /* NULL: any */
    const struct lnet_ni *asker;  /* the NI that needs the answer, or NULL */
    bool is_push;
    bool to_node; /* a push may go to any NID of the target's node */
    enum lnet_query_class class;
    lnet_query_done *done; /* optional */
    void *context;
    uint32_t version; /* set to that of the ping data that a push carried */
};

/* Copies the query. Unless this fails, `done` is called once, and never before this returns. */
int lnet_pinger_ask(struct lnet_node *node, const struct lnet_query *query);

/* Ends, with -ENETDOWN, the queries that have the NI as their source or asker. */
void lnet_pinger_abort(struct lnet_node *node, const struct lnet_ni *ni);

/* Our interfaces have changed. The sequence number rises if they are not the same ones. */
void lnet_pinger_announce(struct lnet_node *node, bool new_interface);

/* Whether no ping or push of ours is queued or out. */
bool lnet_pinger_is_idle(const struct lnet_node *node);

/* Rises with each change of our ping data that peers should hear of. Never 0. */
uint32_t lnet_pinger_version(const struct lnet_node *node);

/* `ping` is NULL if the push could not be read. */
typedef void lnet_push_taker(struct lnet_node *node, const struct nid *source,
                             const struct ping *ping);

int lnet_pinger_create(struct lnet_node *node, lnet_push_taker *take_push, struct error *error);
void lnet_pinger_stop(struct lnet_node *node);
void lnet_pinger_destroy(struct lnet_node *node);
