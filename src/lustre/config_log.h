/* The configuration log, in which the MGS lists a file system's targets and their nodes. */
#pragma once

#include "lustre/ptlrpc.h"

#define TARGET_INDEX_MAX 0xffffU

/* A node, or a device: the client's end of one target. */
struct log_item {
    char name[128];
    struct nid_list nodes;
    char uuid[UUID_SIZE];  /* a device's target */
    enum target_kind kind; /* of that target; TARGET_MGS while it is not in use */
    uint32_t index;
};

struct log_items {
    struct log_item *items;
    size_t count, room;
};

struct config_log {
    struct log_items nodes, devices;
    uint32_t marker; /* the flags of the latest one */
};

/* `log` starts zeroed, and must be freed even after a failure. */
int config_log_read(struct config_log *log, struct import *mgs, const char *fsname,
                    struct error *error);
void config_log_free(struct config_log *log);
