#include "lnet/msg/send.h"

#include <errno.h>

/* A transfer that has begun gets this long to end by itself, which saves revoking its rkey. */
#define CANCEL_GRACE_TIME SECOND

static void return_to_pool(struct task *task)
{
    struct lnet_message *message = lnet_task_message(task);

    pool_give(&message->pool_owner->messages, message);
}

void lnet_message_free(struct lnet_worker *holder, struct lnet_message *message)
{
    worker_hand_over(&holder->loop, &message->pool_owner->loop, &message->task, return_to_pool);
}

int lnet_message_overdue(struct lnet_message *message, const struct lnet_worker *holder, bool begun)
{
    int cause = 0;

    if (lnet_node_is_stopping(holder->node))
        cause = -ESHUTDOWN;
    else if (lnet_message_is_unlinked(message))
        cause = -ECANCELED;

    if (cause) {
        /* A response or an incoming message belongs to an exchange that the peer has begun. */
        if (!begun && (message->role == LNET_ROLE_REQUEST ||
                       (message->role == LNET_ROLE_FORWARDED && cause == -ECANCELED)))
            return cause;
        message->deadline = MIN(message->deadline, holder->loop.now + CANCEL_GRACE_TIME);
    }
    if (holder->loop.now < message->deadline)
        return 0;
    return cause ? cause : -ETIMEDOUT;
}

static enum lnet_counter classify(int status)
{
    switch (-status) {
    case ETIMEDOUT:
        return LNET_SEND_TIMED_OUT;
    case ECANCELED:
    case ESHUTDOWN:
        return LNET_SEND_ABORTED;
    case ENETDOWN:
        return LNET_SEND_INTERRUPTED;
    case ENOMEM:
    case ENOBUFS:
    case EDQUOT:
        return LNET_SEND_NO_MEMORY;
    case ECOMM:
        return LNET_SEND_BROKE_OFF;
    case ENETUNREACH:
    case EADDRNOTAVAIL:
        return LNET_NO_ROUTE;
    case EHOSTUNREACH:
        return LNET_PEER_UNREACHABLE;
    default:
        return LNET_PEER_REFUSED;
    }
}

COLD void lnet_count_failure(uint64_t counters[LNET_PEER_COUNTERS], int status)
{
    counters[LNET_SEND_FAILED]++;
    counters[classify(status)]++;
}
