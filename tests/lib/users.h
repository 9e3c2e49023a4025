/* Clients of other users than the daemon's. A test that is not run by root is skipped. */
#pragma once

#include "lib/raw.h"

#define ALICE 61001
#define BOB 61002

/* From here on the test connects as that user, with that user's group and one more. */
void become(uid_t uid, gid_t group, gid_t other_group);
void become_root(void);

struct efalnet *open_as(uid_t uid, const struct daemon *daemon);
struct client *client_as(uid_t uid, struct daemon *daemon);
struct raw *raw_as(uid_t uid, const struct daemon *daemon, enum carrier carrier);
