/* efalnetd's options, its start and its end. */
#include "lib/client.h"

#include <arpa/inet.h>
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

TestSuite(daemon, .fini = daemons_stop);

static struct process *run_with(const struct daemon *daemon, const char *const *words)
{
    return process_run((struct command){.prefix = daemon->command.words, .words = words});
}

static struct daemon *prepare(const char *yaml)
{
    return daemon_prepare((struct daemon_options){.yaml = yaml});
}

static void assert_does_not_start(const struct daemon *daemon, const char *cause)
{
    assert_fails(process_start(daemon->command), 1, cause);
    cr_assert_neq(access(daemon->socket_path, F_OK), 0, "it left its socket behind");
}

Test(daemon, help_version_and_wrong_usage)
{
    const struct daemon *daemon = prepare(NULL);

    ASSERT_CONTAINS(process_output(process_expect(run_with(daemon, WORDS("--help")), 0), NULL),
                    "efalnetd [--config FILE] [--socket PATH] [--check]");
    cr_assert_str_eq(process_output(process_expect(run_with(daemon, WORDS("--version")), 0), NULL),
                     text_of("efalnetd %s\n", efalnet_version()));
    ASSERT_CONTAINS(process_errors(process_expect(run_with(daemon, WORDS("--fork")), 2)), "--help");
    assert_fails(run_with(daemon, WORDS("extra")), 2, "unexpected argument 'extra'");
}

Test(daemon, check_only_reads_the_configuration)
{
    struct daemon *running = daemon_start((struct daemon_options){0});
    struct daemon *absent = prepare(daemon_yaml("no_such_device", 1));

    cr_assert_str_empty(process_errors(process_expect(run_with(running, WORDS("--check")), 0)));
    cr_assert_eq(statistic(running, "errors"), 0);
    process_expect(run_with(absent, WORDS("--check")), 0);
    cr_assert_neq(access(absent->socket_path, F_OK), 0);

    /* As a failed export leaves it. */
    const char *const *empty = WORDS("--check", "--config", scratch_write("empty", "", 0));
    ASSERT_CONTAINS(process_errors(process_expect(run_with(absent, empty), 0)),
                    "empty names no interface, so the daemon would take");
}

Test(daemon, a_bad_configuration_gets_one_line)
{
    static const char *const cases[][2] = {
        {"net: []\nefalnetd:\n  wrokers: 1\n", "wrokers"},
        {"net: []\nefalnetd:\n  workers: 0\n", "workers"},
        {"net:\n  - net type: warp\n", "warp"},
        {"net: [\n", ".yaml:"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct daemon *daemon = prepare(cases[i][0]);

        assert_does_not_start(daemon, cases[i][1]);
        assert_fails(run_with(daemon, WORDS("--check")), 1, daemon->config_path);
    }
    struct daemon *daemon = prepare("net: []\n");
    cr_assert_eq(unlink(daemon->config_path), 0);
    assert_does_not_start(daemon, daemon->config_path);
}

Test(daemon, a_missing_device_is_named_and_awaited)
{
    struct daemon *daemon =
        daemon_start((struct daemon_options){.yaml = daemon_yaml("no_such_device", 1)});
    const char *log = daemon_log(daemon);

    cr_assert_eq(occurrences(log, "there is no EFA device named no_such_device"), 1, "%s", log);
    ASSERT_CONTAINS(log, "soft:");
    cr_assert_eq(json_array_size(json_at(daemon_show(daemon, "net show"), "net")), 1); /* lo */
}

static struct daemon *prepare_offline(const char *yaml)
{
    return daemon_prepare((struct daemon_options){.yaml = yaml, .prefix = WORDS("unshare", "-rn")});
}

Test(daemon, the_software_device_is_named_but_not_picked)
{
    glob_t devices;
    bool has_efa = glob("/sys/bus/pci/drivers/efa/*:*", 0, NULL, &devices) == 0;

    globfree(&devices);
    if (has_efa)
        cr_skip_test("this host has an EFA device");
    skip_without_namespaces();
    assert_does_not_start(prepare_offline("efalnetd:\n  workers: 1\n"),
                          "this host has no EFA device");
    assert_does_not_start(prepare_offline("# nothing"), "soft:127.0.0.2");
}

Test(daemon, a_software_device_serves_one_daemon)
{
    const char *yaml = daemon_yaml(text_of("soft:%s", loopback_address(1)), 1);

    daemon_start((struct daemon_options){.yaml = yaml});
    assert_does_not_start(prepare(yaml), "is taken");
}

Test(daemon, a_socket_in_use_is_left_alone)
{
    struct client *client = client_start(1);

    assert_fails(run_with(prepare(NULL), WORDS("--socket", client->daemon->socket_path)), 1,
                 "another daemon is using");
    assert_healthy(client, client_open(client->daemon));
}

/* In a folder that does not exist. */
static const char *path_of_length(int length)
{
    const char *folder = scratch_path("run/");

    return text_of("%s%0*d", folder, length - (int)strlen(folder), 0);
}

Test(daemon, a_bad_socket_path_is_refused)
{
    const struct daemon *daemon = prepare(NULL);
    const char *file = scratch_write("file", "kept", 4);

    assert_fails(run_with(daemon, WORDS("--socket", file)), 1, "is not a socket");
    cr_assert_str_eq(file_read(file, NULL), "kept");
    assert_fails(run_with(daemon, WORDS("--socket", text_of("%s/below", file))), 1,
                 "cannot listen");
    assert_fails(run_with(daemon, WORDS("--socket", path_of_length(108))), 1, "1 to 107 bytes");
}

Test(daemon, the_socket_may_have_the_longest_path_and_its_folder_is_made)
{
    const char *path = path_of_length(107);
    struct process *process = process_start(
        (struct command){.prefix = prepare(NULL)->command.words, .words = WORDS("--socket", path)});

    AWAIT(access(path, F_OK) == 0 || process_has_ended(process));
    cr_assert_not(process_has_ended(process), "%s", process_errors(process));
    process_kill(process);
}

Test(daemon, a_stale_socket_is_replaced_and_a_signal_removes_it)
{
    struct daemon *daemon = daemon_start((struct daemon_options){0});
    struct stat status;

    daemon_kill(daemon);
    cr_assert(stat(daemon->socket_path, &status) == 0 && (status.st_mode & 0777) == 0660);
    assert_fails(ctl_start(daemon, WORDS("net", "show")), 1, daemon->socket_path);

    daemon_restart(daemon);
    cr_assert_eq(statistic(daemon, "errors"), 0);
    kill(daemon->process->pid, SIGINT);
    cr_assert_str_empty(process_output(process_expect(daemon->process, 0), NULL));
    cr_assert_neq(access(daemon->socket_path, F_OK), 0);
}

static void expect_notice(int listener, const char *notice)
{
    char text[64] = "";

    cr_assert_eq(poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, PATIENCE_MS), 1);
    cr_assert_gt(recv(listener, text, sizeof text - 1, 0), 0);
    cr_assert_str_eq(strtok(text, "\n"), notice);
}

Test(daemon, systemd_is_told_when_clients_can_come)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int listener = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    snprintf(address.sun_path, sizeof address.sun_path, "%s", scratch_path("notify"));
    cr_assert_eq(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    struct daemon *daemon = daemon_prepare((struct daemon_options){
        .environment = WORDS(text_of("NOTIFY_SOCKET=%s", address.sun_path))});

    daemon->process = process_start(daemon->command);
    expect_notice(listener, "READY=1");
    assert_healthy(client_open(daemon), client_open(daemon));
    daemon_stop(daemon);
    expect_notice(listener, "STOPPING=1");
    close(listener);
}

#define GARBAGE_FRAMES 50
#define SOFT_PORT 9880

/* SENDs to the manager QP, in the software device's framing, whose contents are no EFA frame. */
static int send_garbage(const char *address, uint16_t qp, uint32_t qkey)
{
    struct sockaddr_in device = {.sin_family = AF_INET, .sin_port = htons(SOFT_PORT)};
    int stream = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct {
        char magic[4];
        uint8_t kind, status;
        uint16_t tag, requester_qp, responder_qp;
        uint32_t qkey, length;
        uint8_t unused[12], payload[200];
    } frame = {"SRD1", 1, .responder_qp = htole16(qp), .qkey = htole32(qkey),
               .length = htole32(sizeof frame.payload)};

    inet_pton(AF_INET, address, &device.sin_addr);
    cr_assert_eq(connect(stream, (struct sockaddr *)&device, sizeof device), 0);
    for (uint16_t i = 0; i < GARBAGE_FRAMES; i++) {
        frame.tag = htole16(i);
        fill_pattern(frame.payload, sizeof frame.payload, i);
        cr_assert_eq(write(stream, &frame, sizeof frame), (ssize_t)sizeof frame);
    }
    return stream;
}

Test(daemon, malformed_frames_are_counted_and_few_are_logged)
{
    const char *address = loopback_address(1);
    struct daemon *daemon =
        daemon_start((struct daemon_options){.yaml = daemon_yaml(text_of("soft:%s", address), 1)});
    struct client *client = client_open(daemon);
    const uint8_t *manager = client->nid.bytes + 4; /* a large NID starts with its QP and qkey */
    int stream = send_garbage(address, (uint16_t)(manager[0] << 8 | manager[1]),
                              manager[2] << 8 | manager[3]);

    AWAIT(statistic(daemon, "malformed_count") == GARBAGE_FRAMES);
    unsigned lines = occurrences(daemon_log(daemon), "dropped a malformed frame");
    cr_assert(lines > 0 && lines <= 10, "%u lines", lines);
    assert_healthy(client, client_open(daemon));
    close(stream);
}
