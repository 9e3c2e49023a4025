/* An LND with no network. The test takes what LNet sends, and hands LNet what arrives. */
#pragma once

#include "lnet/core/node.h"
#include "lnet/lnd.h"

struct stub_options {
    struct nid nid;
    struct lnet_tunables tunables;
    unsigned queues;  /* on the first workers; 0 is 1 */
    bool keeps_peers; /* else housekeeping frees an idle LND peer */
    void (*send)(struct lnd_peer *to, struct lnet_message *message); /* NULL: append to `sent` */
    void (*resume)(struct lnet_message *message, int status);        /* NULL: receive it at once */
    const uint8_t *late_payload;     /* of each message that has had to wait */
    const struct lnet_lnd *ranks_as; /* optional: selection takes the stub for this LND */
};

struct stub_ni {
    struct lnet_ni ni;
    struct lnet_lnd lnd;
    struct stub_options options;
    struct cds_list_head sent;
    bool stopped;
    unsigned probes;
    unsigned resumes;
    int resume_status; /* the last */
    struct lnet_ni_queue queues[];
};

/* The node frees it. */
struct stub_ni *stub_ni_open(struct lnet_node *node, struct stub_options options);

/* The oldest message in `sent`, or NULL. */
struct lnet_message *stub_next_sent(struct stub_ni *stub);

/* Returns 0, a negative errno, or STUB_WAITS if LNet cannot take the payload yet. */
#define STUB_WAITS 1
int stub_receive(struct lnd_peer *from, const struct lnet_header *header, const uint8_t *payload);
