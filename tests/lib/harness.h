/*
 * Real daemons and programs, for Criterion tests. A call that cannot do its job fails the test.
 *
 * Nothing here needs freeing: strings, JSON, processes and the scratch folder all go when the
 * test's process ends. Call it from the test's main thread.
 */
#pragma once

#include <efalnet.h>

#include <criterion/criterion.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdlib.h>

/* How long anything that should happen may take, on a loaded machine under a sanitizer. */
#define PATIENCE_MS 60000

/* A list of strings that ends in NULL. */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Checks a condition every few milliseconds, until it holds or patience runs out. */
#define AWAIT(condition)                                          \
    for (int64_t until = clock_ms() + PATIENCE_MS; !(condition);) \
    pause_before(until, #condition, __FILE__, __LINE__)

#define ASSERT_CONTAINS(text, part) assert_contains(text, part, __FILE__, __LINE__)

/* Fails the test, with the library's cause, if a libefalnet call returns a negative errno. */
#define MUST(call) must(call, #call, __FILE__, __LINE__)

/* The suite `full` sets this variable, for more rounds and tighter limits. */
#define FULL_RUN (getenv("EFALNET_FULL_RUN") != NULL)

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

int64_t clock_ms(void);
void pause_before(int64_t until, const char *condition, const char *file, int line);
void assert_contains(const char *text, const char *part, const char *file, int line);
int64_t must(int64_t result, const char *call, const char *file, int line);
unsigned occurrences(const char *text, const char *part);

/*
 * Memory, files and addresses
 */

/* Calls `release` when the test's process ends, the latest first. Returns `object`. */
void *keep(void *object, void (*release)(void *object));

void *zeroed(size_t size);
__attribute__((format(printf, 1, 2))) char *text_of(const char *format, ...);

/* A path in this test's own folder. */
const char *scratch_path(const char *name);

/* Writes a file in that folder, and returns its path. */
const char *scratch_write(const char *name, const void *data, size_t length);

/* The contents, with a zero byte after them. `length` may be NULL. */
char *file_read(const char *path, size_t *length);

/* A loopback address that no other test has. `host` is from 1 to 254. */
const char *loopback_address(unsigned host);

/* That address as a NID on tcp, and on tcp1, which tests put behind a router. */
const char *tcp_nid(unsigned host);
const char *far_nid(unsigned host);

/*
 * Processes. None outlives its test.
 */

struct command {
    const char *const *prefix;      /* such as WORDS("ip", "netns", "exec", name); it must exec */
    const char *const *words;       /* the program, looked up in PATH, and its arguments */
    const char *const *environment; /* NAME=VALUE to add, or NAME to remove */
    const char *input;              /* a file's path; NULL is /dev/null */
};

struct process {
    pid_t pid;
    bool ended;
    int status; /* once ended: the exit status, or 128 plus the signal */
    const char *name;
    const char *output_path;
    const char *errors_path;
};

struct process *process_start(struct command command);

/* Starts it, and waits for its end. */
struct process *process_run(struct command command);

bool process_has_ended(struct process *process);

/* These wait for the end. process_expect() shows standard error if the status is another. */
int process_wait(struct process *process);
struct process *process_expect(struct process *process, int status);
struct process *process_stop(struct process *process); /* SIGTERM; the status must be 0 */
void process_kill(struct process *process);

/* SIGSTOP, which has taken effect on return, and SIGCONT. */
void process_pause(struct process *process);
void process_resume(struct process *process);

/* What it has written so far. `length` may be NULL. */
char *process_output(const struct process *process, size_t *length);
char *process_errors(const struct process *process);

/* Waits until its standard error has `text`. */
struct process *process_await(struct process *process, const char *text);

/* Waits for its end with status 0, and parses its output. */
json_t *process_json(struct process *process);

/* It ends with that status and one line that has `cause`; the second also with no output. */
void assert_ends(struct process *process, int status, const char *cause);
void assert_fails(struct process *process, int status, const char *cause);

/* For a test that has `unshare -rn` in a prefix. */
void skip_without_namespaces(void);

/*
 * The device of the daemon that has a given loopback address
 */

extern const char device_net[]; /* "efa", unless a test is linked with another device */

const char *efa_device_name(const char *address);
const char *const *efa_device_environment(const char *address);

/*
 * Daemons
 */

extern const char efalnetd_path[];
extern const char efalnetctl_path[];

struct daemon_options {
    const char *yaml; /* the configuration; if NULL, daemon_yaml() makes it */
    unsigned host;    /* for loopback_address(), and so for the EFA device; 0 takes a new one */
    unsigned workers; /* if yaml is NULL; 0 is 1 */
    const char *more; /* if yaml is NULL: more keys of `efalnetd`, indented, or more sections */
    const char *const *prefix;
    const char *const *environment;
};

struct daemon {
    struct process *process;
    struct command command;
    const char *address;
    const char *config_path;
    const char *socket_path;
};

/* One interface on `device_net`. On EFA, its NIDs are large. */
const char *daemon_yaml(const char *device, unsigned workers);

/* Returns once it is ready. */
struct daemon *daemon_start(struct daemon_options options);

/* All but the start: run `command` yourself, or call daemon_restart(). */
struct daemon *daemon_prepare(struct daemon_options options);

/* Stops it if it runs, and starts it with the same command and a new log. */
void daemon_restart(struct daemon *daemon);

/* SIGTERM. A status other than 0, as after a sanitizer's report, fails the test. */
void daemon_stop(struct daemon *daemon);

/* Closes the handles of daemon_open() and stops every daemon that runs. Make it the .fini. */
void daemons_stop(void);

void daemon_kill(struct daemon *daemon);
void daemon_pause(struct daemon *daemon);
void daemon_resume(struct daemon *daemon);
char *daemon_log(const struct daemon *daemon);

/* Leave it to daemons_stop(), or close it with handle_close(). */
struct efalnet *daemon_open(const struct daemon *daemon);
struct efalnet *daemon_connect(const struct daemon *daemon, uint32_t flags);
void handle_close(struct efalnet *net);

/* efalnetctl on a daemon's socket: in the background, to its end, and with --json. */
struct process *ctl_start(const struct daemon *daemon, const char *const *words);
struct process *ctl_run(const struct daemon *daemon, const char *const *words);
json_t *ctl_json(const struct daemon *daemon, const char *const *words);

/* Of an efalnetctl that succeeds, and has nothing to remark. */
char *output_of(const struct daemon *daemon, const char *const *words);

/*
 * Asking a daemon, which starts no process
 */

/* `keys` is "", or more members of the request, each after a comma. The last two must succeed. */
int control_status(struct efalnet *net, const char *command, const char *keys);
json_t *control_ask(struct efalnet *net, const char *command, const char *keys);
json_t *daemon_ask(const struct daemon *daemon, const char *command, const char *keys);

/* The answer to a control request such as "conn show", in full detail. */
json_t *daemon_show(const struct daemon *daemon, const char *command);

/* The first NID on a network, such as "efa". */
const char *daemon_nid_text(const struct daemon *daemon, const char *net);
struct efalnet_nid daemon_nid(const struct daemon *daemon, const char *net);

/* A counter of `stats show`. */
int64_t statistic(const struct daemon *daemon, const char *key);

/* How many of its clients' memfds it has mapped. */
unsigned shared_mappings(const struct daemon *daemon);
size_t open_descriptors(const struct daemon *daemon);

/*
 * JSON
 */

json_t *json_parse(const char *text);

/* The value at a path of keys and indexes, such as "net/1/net type". It must be there. */
json_t *json_at(json_t *root, const char *path);
const char *text_at(json_t *root, const char *path);
int64_t number_at(json_t *root, const char *path);
