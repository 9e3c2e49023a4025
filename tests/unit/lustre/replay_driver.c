/* Takes the place of src/lustre/driver.c, so that efalnetfs's commands run on the recording. */
#include "server.h"

#include "lib/verify.h"
#include "lustre/driver.h"

#include <unistd.h>

FAKE(geteuid);
FAKE(getegid);
FAKE(getgroups);

/* The recording is root's. */
uid_t fake_geteuid(void)
{
    return 0;
}

gid_t fake_getegid(void)
{
    return 0;
}

int fake_getgroups(int size, gid_t *groups) /* NOLINT(readability-non-const-parameter) */
{
    (void)size;
    (void)groups;
    return 0;
}

static const char *dead_target;

static void silence_target(struct answer *answer)
{
    answer->is_lost = strcmp(answer->rpc->import->uuid, dead_target) == 0;
}

/* In place of a socket, the test may name a target that never answers. */
struct ptlrpc *driver_open(const char *socket, nanos patience, struct error *error)
{
    (void)error;
    dead_target = socket;
    server_start(patience, socket ? silence_target : NULL);
    return &server.ptlrpc;
}

void driver_close(struct ptlrpc *ptlrpc)
{
    REQUIRE(!server.in_flight && cds_list_empty(&ptlrpc->active));
}
