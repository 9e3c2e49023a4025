/*
 * A JSON file in the state directory. A thread of its own reads it once and then writes each new
 * version, so a disk that hangs delays neither the daemon's start, its work nor its exit.
 */
#pragma once

#include "base/error.h"

#include <jansson.h>

struct state_directory {
    const char *path;
    bool must_be_private; /* it may lie in a shared folder, where another user could plant it */
};

struct state_file;

/* Creates the directory and starts to read the file. NULL if memory or a thread is lacking. */
struct state_file *state_file_open(struct state_directory directory, const char *name);

const char *state_file_path(const struct state_file *file);

/*
 * Waits for the file to be read, and gives its content once. That is NULL if there is no file.
 * Fails with -EINPROGRESS if the time runs out.
 */
int state_file_take(struct state_file *file, nanos timeout, json_t **content, struct error *error);

/* Takes over `content`, which replaces any version that is still waiting to be written. */
void state_file_replace(struct state_file *file, json_t *content);

/* Waits a short while for the last version to be written. Safe on NULL. */
void state_file_close(struct state_file *file);
