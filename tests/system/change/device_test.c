/* Interfaces that the daemon finds, and loses, by itself: on the model of a real device. */
#include "lib/harness.h"

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

TestSuite(device, .fini = daemons_stop, .timeout = 120);

Test(device, with_no_net_section_it_takes_the_default_route_too)
{
    static const char set_up[] = "ip link set lo up\n"
                                 "ip link add other up type veth peer name uplink\n"
                                 "ip link set uplink up\n"
                                 "ip address add 10.8.0.1/16 dev other\n"
                                 "ip address add 10.9.1.2/16 dev uplink\n"
                                 "ip route add default dev uplink\n"
                                 "exec \"$@\"";

    skip_without_namespaces();

    struct daemon *daemon = daemon_start((struct daemon_options){
        .yaml = "", .prefix = WORDS("unshare", "-rn", "sh", "-ec", set_up, "sh")});
    json_t *before = ctl_json(daemon, WORDS("export"));

    cr_assert_eq(json_array_size(json_at(before, "net")), 2);
    cr_assert_str_eq(text_at(before, "net/0/local NI(s)/0/nid"), "10.9.1.2@tcp");
    cr_assert_str_eq(text_at(before, "net/0/local NI(s)/0/interfaces/0"), "uplink");
    cr_assert_str_eq(text_at(before, "net/1/local NI(s)/0/interfaces/0"), "efa_0");
    cr_assert_eq(strncmp(daemon_nid_text(daemon, "efa"), "1.2.", 4), 0);
    process_expect(ctl_start(daemon, WORDS("reload")), 0);
    cr_assert(json_equal(before, ctl_json(daemon, WORDS("export"))));
    cr_assert(!strstr(daemon_log(daemon), "is closed"));
}

/* The model's events come through a pipe, which is the first that a daemon makes. */
static void report_fatal_event(const struct daemon *daemon)
{
    const struct ib_uverbs_async_event_desc event = {.event_type = IBV_EVENT_DEVICE_FATAL};
    struct stat file;
    struct stat ours;

    for (int number = STDERR_FILENO + 1; number < 256; number++) {
        const char *path = text_of("/proc/%d/fd/%d", daemon->process->pid, number);

        if (stat(path, &file) != 0 || !S_ISFIFO(file.st_mode) ||
            (fstat(number, &ours) == 0 && ours.st_ino == file.st_ino))
            continue;
        int descriptor = open(path, O_WRONLY | O_CLOEXEC);
        cr_assert_eq(write(descriptor, &event, sizeof event), sizeof event);
        close(descriptor);
        return;
    }
    cr_assert_fail("the daemon has no pipe");
}

Test(device, one_that_has_failed_is_opened_again)
{
    struct daemon *daemon = daemon_start((struct daemon_options){0});
    const char *peer = daemon_nid_text(daemon_start((struct daemon_options){0}), "efa");

    process_expect(ctl_start(daemon, WORDS("ping", peer, "--timeout", "60")), 0);
    report_fatal_event(daemon);
    process_await(daemon->process, "efa_0 is closed");
    AWAIT(ctl_run(daemon, WORDS("ping", peer))->status == 0);
    cr_assert_str_eq(text_at(daemon_show(daemon, "net show"), "net/1/local NI(s)/0/status"), "up");
}
