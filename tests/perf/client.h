/* A client on rings that never blocks: where libefalnet would wait, it steps the rig. */
#pragma once

#include "rig.h"

#include "wire/ring.h"

enum client_region {
    CLIENT_SOURCE,
    CLIENT_SINK,
    CLIENT_REGIONS
};

struct client {
    struct wakeup *wakeup; /* its home worker's */
    int socket;
    struct efalnet_wire_rings *rings;
    struct ring_end commands;
    struct ring_end events;
    uint8_t *regions[CLIENT_REGIONS]; /* EFALNET_MTU each */
};

void client_open(struct client *client, enum end end);
void client_queue(struct client *client, const struct efalnet_wire_command *command);

/* Hands over what is queued, and tells the rig while the daemon has commands left to take. */
void client_submit(struct client *client);

/* Takes all its events, each of which must be a success. Returns how many had that length. */
unsigned client_take_events(struct client *client, uint32_t length);
