/* checkpoint serve          keeps checkpoints of any size in the current folder
 * checkpoint NID FILE ID    stores FILE there under ID, a number that no other job uses
 * The job offers its file and calls the server, which fetches it and replies once it is on disk.
 * One user of a node at a time can offer on DATA_PORTAL, and whoever knows ID can read it. */
#include <efalnet.h>

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    PORTAL = 44,
    DATA_PORTAL = 45,
    SERVICE = 1,
    TIMEOUT_MS = 600000
};

static int store(struct efalnet *net, struct efalnet_nid job, uint32_t id)
{
    struct efalnet_transfer get = {
        .target = job, .portal = DATA_PORTAL, .match_bits = id, .length = EFALNET_WHOLE};
    char name[16];
    snprintf(name, sizeof name, "%u", id);
    int fd = open("partial", O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (fd < 0)
        return -errno;
    int64_t result = efalnet_get_file(net, &get, fd, NULL, NULL);
    if (result >= 0 && (fsync(fd) < 0 || rename("partial", name) < 0))
        result = -errno;
    close(fd);
    return result < 0 ? (int)result : 0;
}

int main(int argc, char **argv)
{
    struct efalnet *net;
    struct efalnet_inbox *service;
    struct efalnet_offer *offer;
    struct efalnet_request call;
    struct efalnet_nid nid;
    uint32_t id = argc == 4 ? (uint32_t)strtoul(argv[3], NULL, 0) : 0;
    if (argc != 2 && argc != 4)
        errx(2, "usage: checkpoint serve, or checkpoint NID FILE ID");
    if (efalnet_connect(NULL, EFALNET_RECONNECT, &net) < 0)
        errx(1, "%s", efalnet_error());
    if (argc == 2 && efalnet_service_open(net, PORTAL, SERVICE, &service) == 0) {
        fputs("listening\n", stderr);
        for (ssize_t length; (length = efalnet_serve(service, &id, sizeof id, &call, -1)) >= 0;)
            efalnet_reply(net, &call, length == 4 ? store(net, call.caller, id) : -EINVAL, NULL, 0);
    }
    if (argc == 2 || efalnet_nid_parse(argv[1], &nid) < 0 ||
        efalnet_offer_file(net, DATA_PORTAL, id, open(argv[2], O_RDONLY), &offer) < 0 ||
        efalnet_call(net, &nid, PORTAL, SERVICE, &id, sizeof id, NULL, 0, TIMEOUT_MS) < 0)
        errx(1, "%s", efalnet_error());
    efalnet_close(net);
}
