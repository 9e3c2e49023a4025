/*
 * rpc_load serve             answers each request with its complement, until it is killed
 * rpc_load NID UID COUNT     becomes that user, and makes COUNT calls that succeed
 * A caller prints the cause of the first of each run of failures.
 */
#include <efalnet.h>

#include <err.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <unistd.h>

enum {
    PORTAL = 40,
    SERVICE = 1,
    TIMEOUT_MS = 500,
    FAILURES_MAX = 10000
};

static int64_t check(int64_t result)
{
    if (result < 0)
        errx(1, "%s", efalnet_error());
    return result;
}

static _Noreturn void serve(struct efalnet *net)
{
    struct efalnet_inbox *service;

    check(efalnet_service_open(net, PORTAL, SERVICE, &service));
    fputs("listening\n", stderr);
    for (;;) {
        struct efalnet_request request;
        uint64_t value = 0;

        check(efalnet_serve(service, &value, sizeof value, &request, -1));
        check(efalnet_reply(net, &request, 0, &(uint64_t){~value}, sizeof value));
    }
}

static void call(struct efalnet *net, const char *nid, uint64_t count)
{
    struct efalnet_nid server;
    unsigned failures = 0;
    bool has_failed = false;
    uint64_t value;

    check(efalnet_nid_parse(nid, &server));
    if (getrandom(&value, sizeof value, 0) < 0)
        err(1, "getrandom");
    for (; count > 0; value++) {
        uint64_t reply = value;
        ssize_t length = efalnet_call(net, &server, PORTAL, SERVICE, &value, sizeof value, &reply,
                                      sizeof reply, TIMEOUT_MS);

        if (length < 0 && ++failures == FAILURES_MAX)
            check(length);
        if (length >= 0 && (length != sizeof reply || reply != ~value))
            errx(1, "a wrong reply");
        if (length < 0 && !has_failed)
            puts(efalnet_error());
        has_failed = length < 0;
        count -= !has_failed;
    }
}

int main(int argc, char **argv)
{
    struct efalnet *net;

    if (argc == 4 && seteuid((uid_t)strtoul(argv[2], NULL, 10)) < 0)
        err(1, "seteuid");
    setfsuid(0);                      /* for the folder of the socket */
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* the change of user has cleared it */
    check(efalnet_connect(NULL, EFALNET_RECONNECT, &net));
    if (argc != 4)
        serve(net);
    call(net, argv[1], strtoull(argv[3], NULL, 10));
    efalnet_close(net);
    return seteuid(0); /* so that a sanitizer can inspect the process */
}
