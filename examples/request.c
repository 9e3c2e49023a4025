/* request NID TEXT: sends TEXT to `reply` on that node, and prints what comes back. */
#include <efalnet.h>

#include <err.h>
#include <stdio.h>
#include <string.h>

enum {
    PORTAL = 41,
    SERVICE = 1,
    TIMEOUT_MS = 5000
};

int main(int argc, char **argv)
{
    static char reply[EFALNET_MTU];
    struct efalnet_nid server;
    struct efalnet *net;

    if (argc != 3)
        errx(2, "usage: request NID TEXT");
    if (efalnet_nid_parse(argv[1], &server) < 0 ||
        efalnet_connect(NULL, EFALNET_RECONNECT, &net) < 0)
        errx(1, "%s", efalnet_error());
    ssize_t length = efalnet_call(net, &server, PORTAL, SERVICE, argv[2], strlen(argv[2]), reply,
                                  sizeof reply, TIMEOUT_MS);
    efalnet_close(net);
    if (length < 0)
        errx(1, "%s", efalnet_error());
    printf("%.*s\n", (int)length, reply);
    return 0;
}
