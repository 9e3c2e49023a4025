/* Matching: the portals' tables (portal.c) and the MEs in them (me.c). */
#pragma once

#include "lnet/client.h"
#include "lnet/core/node.h"

enum lnet_match {
    LNET_MATCH_NONE,
    LNET_MATCH_FOUND,
    LNET_MATCH_REFUSED, /* an ME matched but cannot take the message, which ends the search */
};

/* What matching reads of a PUT's or a GET's header. */
struct lnet_request {
    bool is_put;
    uint32_t portal;
    uint32_t offset;
    uint32_t length;
};

static inline struct lnet_request lnet_request_of(const struct lnet_header *header)
{
    if (LIKELY(header->type == LNET_PUT))
        return (struct lnet_request){true, header->put.portal, header->put.offset,
                                     header->payload_length};
    return (struct lnet_request){false, header->get.portal, header->get.offset,
                                 header->get.sink_length};
}

/* A match entry with its MD. */
struct lnet_me {
    struct lnet_me *_Atomic next;
    struct lnet_me_spec spec;
    struct lnet_client *client;
    const struct lnet_dmabuf *dmabuf; /* of its buffer */
    _Atomic uint64_t state;           /* see me.c */
    uint32_t longest;                 /* that one message may take */
    _Atomic bool unlinked;
    struct lnet_me *previous; /* under its chain's lock; the first ME's is the last */

    /* The home worker's. */
    uint32_t finished;
    bool listed;
    struct cds_list_head retired_node;
};

/* portal.c */

struct lnet_portals *lnet_portals_create(void);
void lnet_portals_destroy(struct lnet_portals *portals);
void lnet_portal_insert(struct lnet_node *node, struct lnet_me *me);
void lnet_portal_remove(struct lnet_node *node, struct lnet_me *me);
bool lnet_portal_is_lazy(const struct lnet_node *node, uint32_t portal);

/* Whether any ME for PUTs is attached. */
bool lnet_portal_takes_puts(const struct lnet_node *node, uint32_t portal);

/* Whether these bits fit one of the last MEs that PUTs have exhausted on a lazy portal. */
bool lnet_portal_has_exhausted(const struct lnet_node *node, uint32_t portal, uint64_t match_bits);

/* The workers that hold PUTs for the portal. Each call is a full barrier among these three. */
void lnet_portal_add_waiter(struct lnet_node *node, uint32_t portal, unsigned worker);
void lnet_portal_remove_waiter(struct lnet_node *node, uint32_t portal, unsigned worker);
uint64_t lnet_portal_waiters(struct lnet_node *node, uint32_t portal);

/* Finds an incoming PUT or GET its ME, and with that its buffer. */
enum lnet_match lnet_portal_match(struct lnet_message *message, struct lnet_request request);

/* me.c */

void lnet_mes_init(struct lnet_worker *worker);

/* Reserves room for the message in an ME whose bits match. */
enum lnet_match lnet_me_take(struct lnet_me *me, struct lnet_message *message,
                             struct lnet_request request);

/* The transfer has ended. The message goes to its ME's home worker, and becomes an event there. */
void lnet_me_finalize(struct lnet_worker *holder, struct lnet_message *message, int status);

/* on_demand.c */

/* Asks the ME's client for a GET's data. A direct GET is then `waiting`; any other has arrived. */
void lnet_on_demand_ask(struct lnet_message *get);
