/*
 * What a user of LNet sees: operations, MEs and their events. A client has a home worker. It
 * makes every call there, and gets every event there.
 */
#pragma once

#include "lnet/msg/message.h"

struct lnet_node;

/* LNet's own values, and then the socket protocol's. */
enum lnet_event_kind {
    LNET_EVENT_GET = 1,
    LNET_EVENT_PUT,
    LNET_EVENT_REPLY,
    LNET_EVENT_ACK,
    LNET_EVENT_SEND,
    LNET_EVENT_UNLINK,
    LNET_EVENT_DEMAND = 8, /* a GET waits for lnet_on_demand_answer(); header_data is its ticket */
};

/* Up to `source_pid` it is laid out as a record of the socket protocol, which is then a copy. */
struct lnet_event {
    uint16_t kind;  /* an enum lnet_event_kind */
    uint16_t final; /* 1 if the operation or the ME is gone, and its buffer is free; else 0 */
    uint32_t tag;
    int32_t status;
    uint16_t portal;
    uint16_t reserved; /* 0 */
    uint64_t match_bits;
    uint64_t header_data;
    uint32_t offset;
    uint32_t length;
    uint32_t requested_length;
    uint32_t source_pid;
    /* Valid during the call. The first three are NULL if nothing arrived, and all for an UNLINK. */
    const struct nid *initiator;
    const struct nid *source;
    const struct nid *sender;
    const struct nid *target;
    /* A PUT whose ACK leaves when deliver() returns, or NULL. */
    struct lnet_message *unacknowledged;
};

/* An ACK that a client has put off. It holds nothing, so one that is never sent is just dropped. */
struct lnet_ack {
    struct nid initiator;
    struct nid target;
    struct nid sender;
    uint32_t initiator_pid;
    uint32_t length;
    struct lnet_handle handle;
    uint64_t match_bits;
};

/*
 * An ACK tells the sender that the client's program can get the message. A client that cannot pass
 * an event on during deliver() calls this, and if it returns true, calls the next when it has.
 */
bool lnet_event_defer_ack(const struct lnet_event *event, struct lnet_ack *ack);
void lnet_send_deferred_ack(struct lnet_worker *home, const struct lnet_ack *ack);

/* The GETs that wait for a client to supply their data. It starts zeroed. */
struct lnet_pending_gets {
    struct cds_list_head gets; /* valid while `count` is not 0 */
    uint32_t count;
    uint32_t last_ticket;
    struct timer sweep;
};

/* Other workers read it through its MEs, so it is freed only after a grace period. */
struct lnet_client {
    struct lnet_worker *home;
    void (*deliver)(struct lnet_client *client, const struct lnet_event *event);
    uint32_t user; /* clients with the same one share a quota of peers */
    _Atomic bool congested;
    struct lnet_pending_gets pending;
};

/* A congested client's MEs match nothing, and PUTs that they would match wait for it. */
void lnet_client_set_congested(struct lnet_client *client, bool congested);

struct lnet_operation_spec {
    enum lnet_type type; /* LNET_PUT or LNET_GET */
    uint32_t tag;
    struct lnet_buffer buffer;
    const struct nid *target;
    const struct nid *source; /* NULL: any interface */
    uint32_t pid;
    uint32_t portal;
    uint64_t match_bits;
    uint64_t header_data;
    uint32_t offset;
    nanos timeout; /* NEVER waits for the response without limit, but not for the send */
    bool ack;
    bool send_event;
    bool truncate;
    bool exact_nid;
};

/* NULL if the worker has too many. Starting is a call of its own, which may end it at once. */
struct lnet_operation *lnet_operation_create(struct lnet_client *client);
void lnet_operation_start(struct lnet_operation *operation, const struct lnet_operation_spec *spec);
void lnet_operation_cancel(struct lnet_operation *operation);

#define LNET_THRESHOLD_MAX 0x7fffffffU

struct lnet_me_spec {
    uint64_t match_bits;
    uint64_t ignore_bits;
    uint32_t portal;
    uint32_t pid;   /* or LNET_PID_ANY */
    struct nid nid; /* or the any-NID */
    uint32_t tag;
    struct lnet_buffer buffer;
    uint32_t threshold; /* 0: no limit */
    uint32_t max_size;  /* 0: none; at most the buffer's length */
    bool allow_put;
    bool allow_get;
    bool manage_remote;
    bool truncate;
    bool ack_disable;
    bool auto_unlink;
    bool insert_first;
    bool shares_portal; /* with other users, so no message may queue there for this client */
    bool on_demand;     /* for GETs only: the client says where in the buffer each one's data is */
};

/* NULL if the worker has too many. No event comes before this returns. */
struct lnet_me *lnet_me_attach(struct lnet_client *client, const struct lnet_me_spec *spec);
void lnet_me_unlink(struct lnet_me *me);

/* Sends part of the ME's buffer, or refuses the GET with `status`. Ignores a GET that has ended. */
void lnet_on_demand_answer(struct lnet_client *client, uint64_t ticket, uint64_t offset,
                           uint32_t length, int status);

/* A portal is lazy while more calls have set it than have cleared it. Any thread may call this. */
void lnet_portal_set_lazy(struct lnet_node *node, uint32_t portal, bool lazy);

/* Clears the flag for a client, which thereby says that it wants no more of the waiting PUTs. */
void lnet_client_leave_portal(struct lnet_client *client, uint32_t portal);
