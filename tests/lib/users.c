#include "lib/users.h"

#include <grp.h>
#include <signal.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <unistd.h>

void become(uid_t uid, gid_t group, gid_t other_group)
{
    if (getuid() != 0 || setgroups(1, &other_group) != 0 || setegid(group) != 0)
        cr_skip_test("only root can act as other users");
    cr_assert_eq(seteuid(uid), 0);
    setfsuid(0); /* for the scratch folder and the socket in it */
}

void become_root(void)
{
    cr_assert(seteuid(0) == 0 && setegid(0) == 0 && setgroups(0, NULL) == 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* the change of user has cleared it */
}

struct efalnet *open_as(uid_t uid, const struct daemon *daemon)
{
    become(uid, uid, uid);
    struct efalnet *net = daemon_open(daemon);

    become_root();
    return net;
}

struct client *client_as(uid_t uid, struct daemon *daemon)
{
    struct client *client = client_open(daemon);
    size_t size = efalnet_region_size(client->region);

    handle_close(client->net);
    client->net = open_as(uid, daemon);
    MUST(efalnet_region_create(client->net, size, EFALNET_REGION_SOURCE | EFALNET_REGION_SINK,
                               &client->region));
    client->source = efalnet_region_data(client->region);
    client->sink = client->source + SINK_OFFSET;
    fill_pattern(client->source, SINK_OFFSET, uid);
    return client;
}

struct raw *raw_as(uid_t uid, const struct daemon *daemon, enum carrier carrier)
{
    become(uid, uid, uid);
    struct raw *raw = raw_open(daemon, carrier);

    become_root();
    return raw;
}
