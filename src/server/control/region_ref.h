/* A control command's reference to a client's region. For the control thread. */
#pragma once

#include "server/control.h"

struct session_region;

/* It starts zeroed, apart from `ended`. */
struct region_ref {
    /*
     * Called when the session has ended, which drops the reference. The memory is unmapped when
     * this returns. It runs as a task of the control thread, and may use worker_call() and free
     * `ref`.
     */
    void (*ended)(struct region_ref *ref);
    uint8_t *memory; /* the client can write it at any time */
    size_t size;

    struct session_region *region;
    struct cds_list_head node;
};

/* References a region of the calling client, which then cannot remove it. Sets the call's error. */
int region_ref_get(struct region_ref *ref, struct control_call *call, json_int_t number);

/* `ended` will not be called. Also safe on a reference that is not held. */
void region_ref_put(struct region_ref *ref);
