/*
 * A stand-in for efalnetd, on a thread, for one client. It takes no command while an event does
 * not fit, and it sleeps whenever it can, so a lost WAKE or a deadlock hangs the test.
 */
#pragma once

#include "wire/ring.h"

#include <pthread.h>
#include <stddef.h>

#define FAKE_HELD_MAX 4096

struct fake_held {
    struct efalnet_wire_command command;
    uint32_t used; /* bytes of an entry */
};

struct fake {
    /* How to behave. Set these before fake_start(). */
    int hello_status;
    int transfer_status;
    int attach_status;
    bool unlink_entries; /* unasked, as a stopping daemon does */
    bool hold_transfers; /* until they are unlinked */
    uint32_t end_after;  /* commands, if not 0 */
    const char *goodbye; /* said at that end */
    bool corrupt_count;  /* at that end, in place of closing */
    const void *reply;   /* to every GET */
    size_t reply_length;
    const char *control_reply;
    int control_status;
    uint32_t incoming;        /* PUTs that wait for entries; see fake_message_length() */
    uint32_t incoming_stride; /* between their lengths */

    /* What happened. Read these after fake_stop(). */
    uint32_t commands;
    uint32_t delivered;
    uint32_t highest_slot;
    uint32_t wakes;
    uint64_t lazy_portals;
    struct efalnet_wire_command last_transfer;
    char last_put[64];
    char control_request[256];

    char path[64];
    int listener;
    int socket;
    pthread_t thread;
    struct efalnet_wire_rings *rings;
    struct ring_end command_ring;
    struct ring_end event_ring;
    struct {
        char *data;
        size_t size;
    } regions[EFALNET_REGIONS];
    struct fake_held held[FAKE_HELD_MAX];
    uint32_t held_count;
};

void fake_start(struct fake *fake);

/* Waits until the client has gone, or the fake has ended the connection. */
void fake_stop(struct fake *fake);

/* Incoming PUT n has n as its header data, and this many bytes of the value n % 256. */
static inline uint32_t fake_message_length(const struct fake *fake, uint32_t n)
{
    return (uint32_t)((uint64_t)n * fake->incoming_stride % (EFALNET_MTU + 1));
}
