/* How a control command goes on using its caller after the call. For the control thread. */
#pragma once

#include "server/control.h"

struct session_region;

/* It starts zeroed, apart from `ended`. */
struct region_ref {
    /*
     * The session has ended, and the loan with it. Its memory is unmapped when this returns. It
     * runs from the control thread's mail, and may use worker_call() and free the loan.
     */
    void (*ended)(struct region_ref *ref);
    uint8_t *memory; /* the client can write it at any time */
    size_t size;

    struct session_region *region;
    struct cds_list_head node;
};

/* Borrows a region of the caller, which cannot remove it meanwhile. Fails as commands do. */
int region_ref_get(struct region_ref *ref, struct control_call *call, json_int_t number);

/* `ended` will not be called. Also safe on a loan that has not begun, or has ended. */
void region_ref_put(struct region_ref *ref);
