#include "harness.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DAEMONS_MAX 64
#define HANDLES_MAX 256
#define FIRST_UNNAMED_HOST 128 /* above those that tests pick themselves */

const char efalnetd_path[] = EFALNETD;
const char efalnetctl_path[] = EFALNETCTL;

static struct daemon *daemons[DAEMONS_MAX];
static unsigned daemon_count;
static struct efalnet *handles[HANDLES_MAX];

static size_t count_words(const char *const *words)
{
    size_t count = 0;

    while (words && words[count])
        count++;
    return count;
}

/* A copy that lasts, of the two lists one after the other. */
static const char *const *join(const char *const *first, const char *const *second)
{
    size_t first_count = count_words(first);
    size_t count = first_count + count_words(second);
    const char **all = zeroed((count + 1) * sizeof *all);

    for (size_t i = 0; i < count; i++)
        all[i] = text_of("%s", i < first_count ? first[i] : second[i - first_count]);
    return all;
}

const char *daemon_yaml(const char *device, unsigned workers)
{
    return text_of("net:\n"
                   "  - net type: %s\n"
                   "    local NI(s):\n"
                   "      - interfaces:\n"
                   "          0: %s\n"
                   "efalnetd:\n"
                   "  workers: %u\n"
                   "  nids: large\n",
                   device_net, device, workers ? workers : 1);
}

static bool has_default_route(void)
{
    FILE *routes = fopen("/proc/thread-self/net/route", "re");
    char line[256];
    bool found = false;

    cr_assert_not_null(routes);
    while (fgets(line, sizeof line, routes))
        found |= strstr(line, "\t00000000\t") == strchr(line, '\t');
    fclose(routes);
    return found;
}

struct daemon *daemon_prepare(struct daemon_options options)
{
    struct daemon *daemon = zeroed(sizeof *daemon);
    const char *yaml = options.yaml;

    cr_assert_lt(daemon_count, DAEMONS_MAX);
    daemons[daemon_count++] = daemon;
    daemon->address =
        loopback_address(options.host ? options.host : FIRST_UNNAMED_HOST + daemon_count);
    if (!yaml)
        yaml = text_of("%s%s", daemon_yaml(efa_device_name(daemon->address), options.workers),
                       options.more ? options.more : "");
    cr_assert(strstr(yaml, "net:") || strstr(yaml, "ip2nets:") || options.prefix ||
                  !has_default_route(),
              "with no net section it would listen on the host's own address; use a namespace");
    daemon->config_path = scratch_write(text_of("%u.yaml", daemon_count), yaml, strlen(yaml));
    daemon->socket_path = scratch_path(text_of("%u.sock", daemon_count));
    daemon->command = (struct command){
        .prefix = join(options.prefix, NULL),
        .words = join(WORDS(efalnetd_path, "--config", daemon->config_path),
                      WORDS("--socket", daemon->socket_path)),
        .environment = join(efa_device_environment(daemon->address), options.environment),
    };
    return daemon;
}

struct daemon *daemon_start(struct daemon_options options)
{
    struct daemon *daemon = daemon_prepare(options);

    daemon_restart(daemon);
    return daemon;
}

/* True also of one that has crashed unnoticed, so that stopping it fails the test. */
static bool should_run(const struct daemon *daemon)
{
    return daemon->process && !daemon->process->ended;
}

void daemon_restart(struct daemon *daemon)
{
    if (should_run(daemon))
        daemon_stop(daemon);
    daemon->process = process_start(daemon->command);
    process_await(daemon->process, "ready at");
}

void daemon_stop(struct daemon *daemon)
{
    process_stop(daemon->process);
}

static bool stops_cleanly(struct process *process)
{
    int64_t until = clock_ms() + PATIENCE_MS;

    kill(process->pid, SIGCONT); /* first; see process_stop() */
    kill(process->pid, SIGTERM);
    while (!process_has_ended(process) && clock_ms() < until)
        usleep(1000);
    if (process->ended && process->status == 0)
        return true;
    fprintf(stderr, "efalnetd did not stop with status 0. Its log:\n%s", process_errors(process));
    return false;
}

/* Criterion overlooks an assertion that fails in a .fini, but not an abort. */
void daemons_stop(void)
{
    for (size_t i = 0; i < HANDLES_MAX; i++)
        handle_close(handles[i]);
    for (unsigned i = 0; i < daemon_count; i++)
        if (should_run(daemons[i]) && !stops_cleanly(daemons[i]->process))
            abort();
}

void daemon_kill(struct daemon *daemon)
{
    process_kill(daemon->process);
}

void daemon_pause(struct daemon *daemon)
{
    process_pause(daemon->process);
}

void daemon_resume(struct daemon *daemon)
{
    process_resume(daemon->process);
}

char *daemon_log(const struct daemon *daemon)
{
    return process_errors(daemon->process);
}

static struct efalnet **find_handle(const struct efalnet *net)
{
    for (size_t i = 0; i < HANDLES_MAX; i++)
        if (handles[i] == net)
            return &handles[i];
    abort();
}

struct efalnet *daemon_open(const struct daemon *daemon)
{
    return daemon_connect(daemon, 0);
}

struct efalnet *daemon_connect(const struct daemon *daemon, uint32_t flags)
{
    struct efalnet **net = find_handle(NULL);

    MUST(efalnet_connect(daemon->socket_path, flags, net));
    return *net;
}

void handle_close(struct efalnet *net)
{
    *find_handle(net) = NULL;
    efalnet_close(net);
}

struct process *ctl_start(const struct daemon *daemon, const char *const *words)
{
    return process_start((struct command){
        .words = join(WORDS(efalnetctl_path, "--socket", daemon->socket_path), words),
    });
}

struct process *ctl_run(const struct daemon *daemon, const char *const *words)
{
    struct process *process = ctl_start(daemon, words);

    process_wait(process);
    return process;
}

json_t *ctl_json(const struct daemon *daemon, const char *const *words)
{
    return process_json(ctl_start(daemon, join(WORDS("--json"), words)));
}

char *output_of(const struct daemon *daemon, const char *const *words)
{
    struct process *process = process_expect(ctl_start(daemon, words), 0);

    cr_assert_str_empty(process_errors(process));
    return process_output(process, NULL);
}
