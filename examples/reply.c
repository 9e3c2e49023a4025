/* reply [COUNT]: answers each `request` with its text in capitals, COUNT times or for ever. */
#include "request_reply.h"

#include <ctype.h>
#include <efalnet.h>
#include <stdio.h>
#include <stdlib.h>

static int serve(struct efalnet *net, unsigned long long count)
{
    struct efalnet_inbox *requests;
    if (efalnet_inbox_open(net, REQUEST_PORTAL, 0, UINT64_MAX, &requests) < 0) /* any bits */
        return -1;
    efalnet_set_timeout(net, TIMEOUT_MS);
    fputs("listening\n", stderr);

    for (; count > 0; count--) {
        static unsigned char text[EFALNET_MTU];
        struct efalnet_event request;
        ssize_t length = efalnet_receive(requests, text, sizeof text, &request, -1);
        if (length < 0)
            return -1;
        for (ssize_t i = 0; i < length; i++)
            text[i] = (unsigned char)toupper(text[i]);
        /* A requester that has gone away is no reason to stop. */
        if (efalnet_put(net, &request.initiator, REPLY_PORTAL, request.match_bits, text,
                        (size_t)length) < 0)
            fprintf(stderr, "reply: %s\n", efalnet_error());
    }
    return 0;
}

int main(int argc, char **argv)
{
    unsigned long long count = argc == 2 ? strtoull(argv[1], NULL, 10) : UINT64_MAX;
    if (argc > 2 || count == 0) {
        fputs("usage: reply [COUNT]\n", stderr);
        return 2;
    }
    struct efalnet *net;
    int failed = efalnet_open(NULL, &net) < 0 || serve(net, count) < 0;
    if (failed)
        fprintf(stderr, "reply: %s\n", efalnet_error());
    efalnet_close(net);
    return failed;
}
