#include "client/request.h"

#include "client/deadline.h"
#include "client/saved.h"
#include "client/wait.h"

static bool is_open(const void *owner)
{
    return ((const struct connection *)owner)->state == CONNECTION_OPEN;
}

static int await_daemon(struct efalnet *net, nanos deadline)
{
    int result;

    poll_fd_mark_ready(&net->conn.poll_fd);
    while (is_open(&net->conn) && connection_skip_notice(&net->conn))
        continue; /* It may have gone while we were idle. */
    do
        result = is_open(&net->conn)
                     ? 0
                     : wait_until_own(net, is_open, &net->conn, deadline_remaining_ms(deadline));
    while (result == -EINTR);
    if (result == -ETIMEDOUT)
        return CLIENT_FAIL(-ENOTCONN, "%s", efalnet_status_text(-ENOTCONN));
    return result;
}

int request_send(struct efalnet *net, const struct request *request, char **reply)
{
    nanos deadline = deadline_after(HOLD_TIME_MS);

    for (;;) {
        int result = net->conn.reconnects ? await_daemon(net, deadline) : 0;
        if (result < 0)
            return result;
        result = connection_request(&net->conn, request, reply);
        if (result == 0 || !connection_is_away(&net->conn))
            return result;
        if (request->record.type == EFALNET_REQUEST_CONTROL)
            return CLIENT_FAIL(-ECONNABORTED, "%s", efalnet_status_text(-ECONNABORTED));
    }
}
