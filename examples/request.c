/* request NID TEXT: sends TEXT to `reply` on that node, and prints what comes back. */
#include "request_reply.h"

#include <efalnet.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int request(struct efalnet *net, const struct efalnet_nid *server, const char *text)
{
    /* The inbox comes first: the reply may be here before efalnet_put() returns. */
    uint64_t tag = (uint64_t)getpid();
    struct efalnet_inbox *replies;
    if (efalnet_inbox_open(net, REPLY_PORTAL, tag, 0, &replies) < 0)
        return -1;

    efalnet_set_timeout(net, TIMEOUT_MS);
    if (efalnet_put(net, server, REQUEST_PORTAL, tag, text, strlen(text)) < 0)
        return -1;

    static char reply[EFALNET_MTU];
    ssize_t length = efalnet_receive(replies, reply, sizeof reply, NULL, TIMEOUT_MS);
    if (length < 0)
        return -1;
    printf("%.*s\n", (int)length, reply);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: request NID TEXT\n", stderr);
        return 2;
    }
    struct efalnet *net = NULL;
    struct efalnet_nid server;
    int failed = efalnet_nid_parse(argv[1], &server) < 0 || efalnet_open(NULL, &net) < 0 ||
                 request(net, &server, argv[2]) < 0;
    if (failed)
        fprintf(stderr, "request: %s\n", efalnet_error());
    efalnet_close(net);
    return failed;
}
