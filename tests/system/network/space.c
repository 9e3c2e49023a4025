#include "network.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int switch_descriptor = -1;

static int enter_new_namespace(void)
{
    if (unshare(CLONE_NEWNET) != 0) {
        cr_assert_eq(errno, EPERM, "cannot make a network namespace: %s", strerror(errno));
        cr_skip_test("network namespaces need CAP_SYS_ADMIN");
    }
    int descriptor = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);

    cr_assert_geq(descriptor, 0);
    return descriptor;
}

struct space *space_create(void)
{
    static unsigned hosts;
    struct space *space = zeroed(sizeof *space);

    if (switch_descriptor < 0)
        switch_descriptor = enter_new_namespace();
    *space = (struct space){.descriptor = enter_new_namespace(), .host = ++hosts};
    space_run(space, "ip link set lo up");
    return space;
}

void space_enter(const struct space *space)
{
    cr_assert_eq(setns(space ? space->descriptor : switch_descriptor, CLONE_NEWNET), 0);
}

void space_run(const struct space *space, const char *format, ...)
{
    va_list arguments;
    char *command;

    va_start(arguments, format);
    int length = vasprintf(&command, format, arguments);
    va_end(arguments);
    keep(length < 0 ? NULL : command, free);
    space_enter(space);
    process_expect(process_run((struct command){.words = WORDS("sh", "-ec", command)}), 0);
    space_enter(NULL);
}

void space_plug(const struct space *space, unsigned rail)
{
    const char *bridge = text_of("bridge%u", rail);
    const char *port = text_of("port%u.%u", rail, space->host);
    const char *link = text_of("rail%u", rail);

    space_run(NULL,
              "ip link show %s || ip link add name %s up type bridge\n"
              "ip link add name %s up master %s type veth peer name %s netns /proc/%d/fd/%d",
              bridge, bridge, port, bridge, link, getpid(), space->descriptor);
    space_run(space,
              "ip address add 10.0.%u.%u/24 dev %s\n"
              "ip address add fd00:%u::%u/64 dev %s nodad\n"
              "ip link set %s up",
              rail, space->host, link, rail, space->host, link, link);
}
