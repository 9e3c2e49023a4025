/* Traffic from each client of the initiator to its twin on the target. */
#pragma once

#include "client.h"

struct load {
    uint16_t type; /* EFALNET_COMMAND_PUT or _GET */
    uint16_t flags;
    uint32_t size;
    uint32_t batch;      /* messages that each client submits at once */
    uint32_t clients;    /* the first so many */
    uint32_t first_peer; /* the messages go to `peers` in turn, from this one on */
    uint32_t peers;
    uint32_t entries; /* and to so many entries of their client */
};

/* Raises the number of clients on each node. A new one has one entry for PUTs and one for GETs. */
void load_set_clients(uint32_t count);

/* Raises the number of the first client's entries for PUTs. */
void load_set_entries(uint32_t count);

/* Sends one batch, and steps the rig until both ends have had every event. */
void load_run(const struct load *load);

/* The same for one message, which must change every byte of its sink to that of its source. */
void load_verify(struct load load);

/*
 * For so many steps, each client sends its next batch as soon as its last has ended. `ended` gets
 * each one's count of messages. The rig is left busy.
 */
void load_compete(const struct load *load, unsigned steps, uint32_t *ended);
