/* What efalnetfs's commands share. */
#pragma once

#include "lustre/lustre.h"

#include <stdio.h>

#define EXIT_USAGE 2

struct options {
    const char *socket;
    uint32_t timeout;   /* seconds */
    uint32_t cache;     /* mount: for how many seconds the kernel may trust attributes and names */
    bool is_long;       /* ls */
    bool is_recursive;  /* cp */
    int ready_fd;       /* mount: gets a byte once it is mounted, unless it is -1 */
    const char *source; /* as typed */
    const char *destination;
};

/* Each returns an exit status, and has reported its failures. */
int command_ls(struct caller *caller, const char *path, const struct options *options);
int command_stat(struct caller *caller, const char *path, const struct options *options);
int command_cat(struct caller *caller, const char *path, const struct options *options);
int command_cp(struct caller *caller, const char *path, const struct options *options);
OPTIONAL int command_mount(struct caller *caller, const char *path, const struct options *options);

/* Says on standard error what went wrong with `subject`, and returns EXIT_FAILURE. */
int complain(const char *subject, const char *cause);

/* From now on, complaints go to the system's log. */
void complain_to_syslog(void);

/*
 * After SIGINT, SIGTERM or SIGHUP, requests get a short while to end, and then fail. The first call
 * must come before any thread starts.
 */
void stop_block_signals(void);
void stop_watch(struct ptlrpc *ptlrpc);
void stop_unwatch(void);
bool stop_requested(void);

/* On a stop, `action` runs on another thread. NULL takes it back. */
void stop_set_action(void (*action)(void *), void *context);

/*
 * Calls work(context, i) for each i below `count`, on this thread and on those of a shared pool.
 * The calls begin in order, and may themselves call this. Once one returns false, no more begin.
 */
void parallel_for(size_t count, bool (*work)(void *context, size_t index), void *context);

/* Ends the pool's threads. */
void parallel_end(void);
