/* The test is the service manager, and steps the threads of a node on a virtual clock. */
#include "control/service.h"
#include "unit/lnet/support.h"

#include <criterion/redirect.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define CONTROL (1U << 2)
#define EVERY_THREAD (1U << 0 | 1U << 1 | CONTROL)

static struct service service;
static int manager;

NODE_SUITE(service);

/* A socket that is bound to no name gets an abstract one that is free. */
static void manage(const char *watchdog_microseconds)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t length = sizeof address;

    manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    cr_assert_eq(bind(manager, (struct sockaddr *)&address, sizeof address.sun_family), 0);
    cr_assert_eq(getsockname(manager, (struct sockaddr *)&address, &length), 0);
    address.sun_path[0] = '@';
    setenv("NOTIFY_SOCKET", address.sun_path, 1);
    setenv("WATCHDOG_USEC", watchdog_microseconds, 1);
    unsetenv("WATCHDOG_PID");
    service_ready(&service, node.lnet);
}

/* The next notification, or "". */
static const char *heard(void)
{
    static char text[256];
    ssize_t length = recv(manager, text, sizeof text - 1, 0);

    text[MAX(length, 0)] = '\0';
    return text;
}

static void expect_status(const char *state, const char *status)
{
    char expected[256];
    const char *text = heard();

    snprintf(expected, sizeof expected, "%sSTATUS=%s, %s", state, nid_text(&node.nid).text, status);
    cr_assert_str_eq(text, expected);
}

/* Runs the threads in the mask for 8 s. Returns how often the watchdog was fed. */
static unsigned feedings(unsigned threads)
{
    nanos start = node.lnet->control->loop.now;
    unsigned count = 0;

    for (nanos time = start + SECOND; time <= start + 8 * SECOND; time += SECOND) {
        for (unsigned i = 0; i < 3; i++) {
            if (threads >> i & 1)
                worker_step(&node.lnet->workers[i].loop, time);
        }
        count += strcmp(heard(), "WATCHDOG=1") == 0;
    }
    return count;
}

Test(service, states_and_status_follow_the_node)
{
    manage("");
    expect_status("READY=1\n", "interfaces up: 1 of 1");
    jump(10 * SECOND);
    cr_assert_str_empty(heard());

    lnet_ni_set_up(node.lnet->nis[1], false);
    jump(10 * SECOND);
    expect_status("", "interfaces up: 0 of 1");

    for (int accepted = 0; accepted < 2; accepted++) {
        service_reloading(&service);
        cr_assert(strstr(heard(), "RELOADING=1\nMONOTONIC_USEC="));
        service_reloaded(&service, accepted);
        expect_status("READY=1\n", accepted ? "interfaces up: 0 of 1"
                                            : "interfaces up: 0 of 1; the last reload was refused");
    }

    service_stopping(&service);
    cr_assert(strstr(heard(), "STOPPING=1\nSTATUS="));
    lnet_ni_set_up(node.lnet->nis[1], true);
    jump(10 * SECOND);
    cr_assert_str_empty(heard());
}

Test(service, a_manager_that_does_not_read_blocks_nothing_and_hears_the_state_later, .timeout = 60)
{
    FILE *limit = fopen("/proc/sys/net/unix/max_dgram_qlen", "re");
    char text[32];

    manage("");
    cr_assert(limit && fgets(text, sizeof text, limit) && fclose(limit) == 0);
    for (long i = strtol(text, NULL, 10) + 2; i > 0; i--)
        service_reloading(&service);
    service_reloaded(&service, true);
    while (*heard())
        continue;
    jump(10 * SECOND);
    cr_assert(strstr(heard(), "RELOADING=1"));
    expect_status("READY=1\n", "interfaces up: 1 of 1");
    service_stopping(&service);
}

Test(service, the_watchdog_is_fed_only_while_every_thread_answers)
{
    cr_redirect_stderr();
    manage("4000000");
    heard();
    for (unsigned stuck = 0; stuck < 2; stuck++) {
        cr_assert_eq(feedings(EVERY_THREAD), 8);
        cr_assert_eq(feedings(EVERY_THREAD & ~(1U << stuck)), 0);
    }
    cr_assert_eq(feedings(EVERY_THREAD), 8);
    cr_assert_eq(feedings(EVERY_THREAD & ~CONTROL), 0);
    service_stopping(&service);
    jump(60 * SECOND);
    fflush(stderr);
    cr_assert_stderr_eq_str("efalnetd: error: worker 0 has not answered for 2 s; unless it does, "
                            "systemd's watchdog ends the daemon\n"
                            "efalnetd: error: worker 1 has not answered for 2 s; unless it does, "
                            "systemd's watchdog ends the daemon\n");
}
