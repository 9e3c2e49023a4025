/* Fault rules that come and go on each node, beside its other disruptions. */
#pragma once

#include "cluster.h"

enum fault_kind {
    FAULT_DROP,
    FAULT_DELAY,
    FAULT_POINT,
    FAULT_KINDS
};

struct faults {
    struct cluster *cluster;
    struct {
        int64_t until; /* 0 if the node has no rule */
        enum fault_kind kind;
    } rules[NODES];
    unsigned added;
    uint64_t struck[FAULT_KINDS];
};

const char *fault_name(enum fault_kind kind);

/* Each running node without a rule may get one. */
void faults_begin_some(struct faults *faults);

/* Each of them gets one of that kind. */
void faults_begin_all(struct faults *faults, enum fault_kind kind);
void faults_end_due(struct faults *faults, int64_t now);

/* Counts the strikes of a node's rule, and leaves it in place for the daemon to die with. */
void faults_collect(struct faults *faults, unsigned node);
