/* What the commands of efalnetctl share. An int that is returned here is an exit status. */
#pragma once

#include "base/common.h"
#include "efalnetctl/options.h"
#include "efalnetctl/tree.h"
#include "wire/nid.h"

#include <efalnet.h>

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#define EXIT_USAGE 2

/* One run of one command. */
struct session {
    const char *command;        /* as in the table: "net show" */
    struct arguments arguments; /* whose words are the operands */
    struct efalnet *net;        /* NULL until session_connect(); main() closes it */
    json_t *resolved;           /* holds the arguments in which host names were replaced */
};

/* session.c */

/* Commands check their arguments first, so that wrong usage is reported without a daemon. */
int session_connect(struct session *session);
int session_connect_to_serve(struct session *session); /* across restarts of the daemon */

/* Connects if need be, and sends a control request, which it releases. `answer` may be NULL. */
int session_control(struct session *session, json_t *request, json_t **answer);

/* The same for a command that has no arguments. */
int session_ask(struct session *session, const char *command, json_t **answer);

/* The LND peers in the `traffic` of an answer, as an object keyed by their two NIDs. */
json_t *index_lnd_peers(const json_t *traffic);

/* Waits for the final event of the only operation in flight. `id` is what queueing returned. */
int session_finish(struct session *session, efalnet_id id, struct efalnet_event *final);

/* Like session_finish(), but prints nothing. Returns 0 or a negative errno. */
int await_final_event(struct efalnet *net, efalnet_id id, struct efalnet_event *final);

/* Why the daemon unlinked an entry that we did not ask it to. */
const char *unlink_cause(const struct efalnet_event *event);

/* efalnet_wait() for commands that run until stopped: a signal gives 0 events. */
int session_wait(struct session *session, struct efalnet_event *events, unsigned count);

/* nid.c */

struct nid_range;

/* Reads a NID that names one interface. */
int parse_nid(const char *text, struct efalnet_nid *nid);

/* Reads the operands, each a NID or a range of them. */
int parse_nid_ranges(const struct arguments *arguments, struct nid_range *range);

/* Writes a host's address, of up to NI_MAXHOST bytes. Returns a code of getaddrinfo(). */
int host_address(const char *name, char *address);

/* Replaces host names by addresses, in options that take NIDs and in the first `operands`. */
int resolve_hosts(struct session *session, int operands);

/* A NID that names one interface has the same bytes in the API as on the wire. */
static inline struct efalnet_nid public_nid(struct nid nid)
{
    struct efalnet_nid same;
    memcpy(&same, &nid, sizeof same);
    return same;
}

/* stop.c */

/* Says `word` on standard error. From then on, SIGINT and SIGTERM set stop_requested(). */
void catch_stop_and_say(const char *word);

/* For commands that must clean up on other nodes: also catches SIGHUP, and sets no deadline. */
void catch_stop_to_clean_up(void);

bool stop_requested(void);

/* The longest wait between checks of stop_requested(), in case a signal just precedes a wait. */
#define STOP_CHECK_MS 500

/* input.c */

struct input {
    char *data; /* free() it */
    size_t length;
};

/* Reads a file, or standard input for "-". `too_long` ends the line "FILE is ...". */
int input_read(const char *path, size_t limit, const char *too_long, struct input *input);

/* output.c */

/* Writes one line to standard error. */
void complain(const char *format, ...) PRINTF_LIKE(1);
#define FAILURE(...) (complain(__VA_ARGS__), EXIT_FAILURE)
#define MISUSE(...) (complain(__VA_ARGS__), EXIT_USAGE)

/* The status for what a call of the library returned. */
static inline int checked(int64_t result)
{
    return result < 0 ? FAILURE("%s", efalnet_error()) : EXIT_SUCCESS;
}

/* lnetctl indents some answers by 6, and others by 4 or 2. */
enum yaml_indent {
    INDENT_NARROW = 2,
    INDENT_MEDIUM = 4,
    INDENT_WIDE = 6,
};

/* Prints a tree as YAML or JSON, and releases it. NULL is a failed allocation. */
int output_tree(const struct session *session, json_t *tree, enum yaml_indent indent);
int output_bytes(const void *data, size_t length);
int output_flush(void);

/* Sends the output to a file from now on. */
int output_redirect(int descriptor, const char *name);

/* output_file.c */

/* A file that gets its name only once it is whole. */
struct output_file {
    int fd;
    char *path;
    char *partial; /* its name until then; NULL for a device or a pipe */
};

/* Close it also if opening fails. From here on, signals set stop_requested(). */
int output_file_open(struct output_file *file, const char *path);

/* Keeps the file if `status` is success, and otherwise removes it. Returns the final status. */
int output_file_close(struct output_file *file, int status);

/* progress.c */

/* A progress bar on standard error, if that is a terminal. */
struct progress {
    bool enabled;
    bool shown;
    nanos began;
};

/* There is no bar if the data, which goes to `data_fd`, is on a terminal too. */
struct progress progress_begin(int data_fd);
void progress_show(struct progress *bar, uint64_t done, uint64_t total);

/* `total` is negative after a failure. */
void progress_end(struct progress *bar, int64_t total);

/* table.c */

struct column {
    const char *heading;
    const char *key;
};

/* Prints a list of objects, leaving out the columns that none has. */
int table_print(const struct column *columns, size_t count, const json_t *rows);

/* The commands of traffic.c. */

int command_ping(struct session *session);
int command_put(struct session *session);
int command_get(struct session *session);
int command_listen(struct session *session);
int command_serve(struct session *session);
int command_bench(struct session *session);
int command_selftest(struct session *session);
