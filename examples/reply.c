/* reply [COUNT]: answers each `request` with its text in capitals, COUNT times or for ever. */
#include <efalnet.h>

#include <ctype.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    PORTAL = 41,
    SERVICE = 1
};

int main(int argc, char **argv)
{
    static unsigned char text[EFALNET_MTU];
    unsigned long long count = argc == 2 ? strtoull(argv[1], NULL, 10) : UINT64_MAX;
    struct efalnet_inbox *service;
    struct efalnet *net;

    if (argc > 2 || count == 0)
        errx(2, "usage: reply [COUNT]");
    if (efalnet_connect(NULL, EFALNET_RECONNECT, &net) < 0 ||
        efalnet_service_open(net, PORTAL, SERVICE, &service) < 0)
        errx(1, "%s", efalnet_error());
    fputs("listening\n", stderr);
    for (; count > 0; count--) {
        struct efalnet_request request;
        ssize_t length = efalnet_serve(service, text, sizeof text, &request, -1);
        if (length < 0)
            errx(1, "%s", efalnet_error());
        for (ssize_t i = 0; i < length; i++)
            text[i] = (unsigned char)toupper(text[i]);
        if (efalnet_reply(net, &request, 0, text, (size_t)length) < 0)
            warnx("%s", efalnet_error());
    }
    efalnet_close(net);
    return 0;
}
