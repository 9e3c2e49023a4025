/* The soak's daemons and clients. Node 0 and client 0 are never killed. */
#pragma once

#include "base/random.h"
#include "board.h"
#include "lib/harness.h"

/* A sanitizer holds on to freed memory. ASan finds leaks itself, when a daemon exits. */
#define MEMORY_IS_MEASURABLE (!SANITIZED)

/* In the order of the board's NIDs. The steady node keeps the first of each kind throughout. */
enum interface {
    FIRST_TCP,
    SECOND_TCP,
    FIRST_EFA,
    SECOND_EFA
};

struct cluster {
    struct board *board;
    struct random random;
    struct daemon *daemons[NODES];
    struct process *clients[CLIENTS];
};

void cluster_start(struct cluster *cluster, uint64_t seed);
void cluster_stop(struct cluster *cluster);

uint32_t cluster_draw(struct cluster *cluster, uint32_t bound);
uint64_t cluster_tally(const struct cluster *cluster, enum tally kind);

/* Fails the test, with the cause, if a process has ended by itself. */
void cluster_check(struct cluster *cluster);

/* Waits until no client has anything open. `number` is new each time, and 0 ends the rest. */
void cluster_rest(struct cluster *cluster, unsigned number);

/* Waits until every path, also within a node, has carried a ping, and so has all its buffers. */
void cluster_await_healing(struct cluster *cluster);

void cluster_kill_daemon(struct cluster *cluster, unsigned node, int signal_number);
void cluster_start_daemon(struct cluster *cluster, unsigned node);
void cluster_kill_client(struct cluster *cluster, unsigned client);
void cluster_start_client(struct cluster *cluster, unsigned client);

const char *cluster_net_name(unsigned node, enum interface interface);

/* `verb` is "add" or "del". */
void cluster_change_net(struct cluster *cluster, unsigned node, const char *verb,
                        enum interface interface);
