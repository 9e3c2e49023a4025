#include "server/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* The program chooses its name, so it is only ever shown. It stays empty if /proc hides it. */
static void read_program(struct identity *identity)
{
    char path[32];

    snprintf(path, sizeof path, "/proc/%d/comm", (int)identity->pid);
    int file = open(path, O_RDONLY | O_CLOEXEC);

    if (file < 0)
        return;
    ssize_t length = read(file, identity->program, sizeof identity->program);

    close(file);
    for (ssize_t i = 0; i < length; i++) {
        if (i == length - 1)
            identity->program[i] = '\0';
        else if (identity->program[i] < ' ' || identity->program[i] > '~')
            identity->program[i] = '?';
    }
}

int identity_read(int socket, struct identity *identity)
{
    struct ucred credentials;
    socklen_t size = 0;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof credentials}))
        return -errno;
    getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size); /* fails, and gives the size */
    gid_t *groups = malloc(sizeof *groups + size);

    if (!groups)
        return -ENOMEM;
    groups[0] = credentials.gid;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups + 1, &size))
        size = 0;
    *identity = (struct identity){
        .pid = credentials.pid,
        .uid = credentials.uid,
        .groups = groups,
        .group_count = 1 + size / sizeof *groups,
    };
    read_program(identity);
    return 0;
}

void identity_free(struct identity *identity)
{
    free(identity->groups);
}

static bool is_member(const struct identity *identity, gid_t group)
{
    for (size_t i = 0; i < identity->group_count; i++) {
        if (identity->groups[i] == group)
            return true;
    }
    return false;
}

bool identity_is_in(const struct identity *identity, const struct policy_group *group)
{
    return group->is_set && is_member(identity, group->id);
}

bool identity_is_administrator(const struct identity *identity, const struct server_policy *policy)
{
    return identity_is_in(identity, &policy->admin_group) || identity->uid == 0 ||
           identity->uid == geteuid();
}

uint64_t identity_others_portals(const struct identity *identity,
                                 const struct server_policy *policy)
{
    uint64_t portals = 0;

    for (unsigned portal = 0; portal < POLICY_PORTALS; portal++) {
        const struct portal_reservation *reservation = &policy->reserved_portals[portal];

        if ((reservation->kind == RESERVED_FOR_USER && reservation->id != identity->uid) ||
            (reservation->kind == RESERVED_FOR_GROUP && !is_member(identity, reservation->id)))
            portals |= UINT64_C(1) << portal;
    }
    return portals;
}
