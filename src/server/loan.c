#include "server/loan.h"

#include "server/session.h"

#include <errno.h>

/* The session's worker changes its regions only for a request, and this call is the one it has. */
int session_loan_region(struct session_loan *loan, struct control_call *call, json_int_t number)
{
    struct session_region *region =
        number >= 0 && number < EFALNET_REGIONS ? call->session->regions[number] : NULL;

    if (!region)
        return FAIL(&call->error, -EBADF, "there is no region %" JSON_INTEGER_FORMAT, number);
    atomic_fetch_add_explicit(&region->loans, 1, memory_order_relaxed);
    loan->region = region;
    loan->memory = region->lnet.whole.data;
    loan->size = region->lnet.whole.length;
    list_join(&loan->node, &call->session->loans);
    return 0;
}

void session_loan_return(struct session_loan *loan)
{
    if (loan->region)
        atomic_fetch_sub_explicit(&loan->region->loans, 1, memory_order_relaxed);
    loan->region = NULL;
    list_leave(&loan->node);
}

void session_end_loans(struct session *session)
{
    struct cds_list_head *node;

    while ((node = list_pop(&session->loans))) {
        struct session_loan *loan = CONTAINER_OF(node, struct session_loan, node);

        session_loan_return(loan);
        loan->ended(loan);
    }
}
