/*
 * Clients, and what they are promised. A job is an operation or an entry. Each has a buffer that no
 * other job of the run ever has, so a byte in the wrong place or at the wrong time shows.
 */
#pragma once

#include "base/common.h"

#define CLIENTS_PER_HOST 2U

struct client;
struct host;
struct job;
struct lnet_me_spec;
struct lnet_operation_spec;

void clients_begin(void);

/* Checks what can be told only when every job has ended. */
void clients_end(void);

/* The client in that place, which is started if there is none. NULL if it cannot be, for now. */
struct client *client_at(struct host *host, unsigned place);

/* Unlinks all that it has, as the server does. Its regions go after its last event. */
void client_kill(struct client *client);
void client_set_congested(struct client *client, bool congested);

/* Lets the host's client of the server take its events. */
void clients_poll(struct host *host);

/* Runs the world until the servers have taken their clients' commands. */
void clients_await_servers(void);

/* For a host that stops, before and after it halts. */
void clients_dismiss(struct host *host);
void clients_remove(struct host *host);

/*
 * These fill in the tag, the match bits and, but for its length, the buffer. They return NULL when
 * the run's memory is used up. An operation without an entry matches nothing.
 */
struct job *entry_prepare(struct client *client, const struct lnet_me_spec *spec);
struct job *operation_start(struct client *client, const struct lnet_operation_spec *spec,
                            struct job *entry, bool must_succeed);

/* Does nothing if its client has died meanwhile. */
void entry_attach(struct job *entry);

/* Does nothing if it has ended. */
void job_unlink(struct job *job);

/* One of the last few, or NULL. */
struct job *job_draw_recent(void);

/* -EINPROGRESS until its final event. */
int job_status(const struct job *job);

/* Those that have a time-out. */
bool operations_have_ended(void);
void jobs_unlink_all(void);

/* A device `does` something to memory, which must be a live job's if it is a client's. */
void clients_check_access(const uint8_t *memory, size_t length, const char *does);

/* A key for peers that covers a client's memory must cover one source region and no more. */
void clients_check_remote_key(const uint8_t *memory, size_t length);
