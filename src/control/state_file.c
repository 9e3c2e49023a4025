/* This avoids stdio, since exit() would wait for a stream that is blocked. */
#include "control/state_file.h"

#include "base/clock.h"
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_SIZE_MAX (4 << 20)
#define CLOSE_TIMEOUT (2 * SECOND)

struct state_file {
    char directory[PATH_MAX];
    char path[PATH_MAX + NAME_MAX];
    char draft[PATH_MAX + NAME_MAX + sizeof ".new"];
    bool must_be_private;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool is_read; /* the next three are the thread's until then */
    int read_status;
    struct error read_error;
    json_t *content;
    json_t *next; /* to be written */
    bool is_closing;
    bool has_ended;
};

static int prepare_directory(const struct state_file *file, struct error *error)
{
    struct stat status;

    if (mkdir(file->directory, 0700) == 0 || !file->must_be_private)
        return 0; /* if a failure matters, the first write reports it */
    if (lstat(file->directory, &status) != 0)
        return FAIL(error, -errno, "cannot create %s; set 'state_directory'", file->directory);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
        status.st_mode & (S_IWGRP | S_IWOTH))
        return FAIL(error, -EPERM,
                    "%s is not a folder that only this user can change; remove it, or set "
                    "'state_directory'",
                    file->directory);
    return 0;
}

static int parse(int descriptor, json_t **content, struct error *error)
{
    struct stat status;
    json_error_t json_error;

    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_size > FILE_SIZE_MAX)
        return FAIL(error, -EINVAL, "it is not a file of at most 4 MiB");
    char *text = malloc(status.st_size + 1);
    ssize_t length = text ? read(descriptor, text, status.st_size) : -1;
    int result = 0;

    if (length < 0)
        result = FAIL(error, -errno, "%m");
    else if (!(*content = json_loadb(text, length, 0, &json_error)))
        result = FAIL(error, -EINVAL, "it is damaged: %s", json_error.text);
    free(text);
    return result;
}

static int load(const char *path, json_t **content, struct error *error)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);

    if (descriptor < 0)
        return errno == ENOENT ? 0 : FAIL(error, -errno, "%m");
    int result = parse(descriptor, content, error);

    close(descriptor);
    return result;
}

static bool write_all(int descriptor, const char *text)
{
    ssize_t written = 0;

    for (size_t left = strlen(text); left > 0 && written >= 0; left -= written, text += written)
        written = write(descriptor, text, left);
    return written >= 0;
}

static bool write_draft(const char *path, const char *text)
{
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);

    if (descriptor < 0)
        return false;
    bool written =
        write_all(descriptor, text) && write_all(descriptor, "\n") && fsync(descriptor) == 0;

    return close(descriptor) == 0 && written;
}

/* Returns 0 or an errno. */
static int save(const struct state_file *file, const json_t *content)
{
    char *text = json_dumps(content, JSON_INDENT(1));

    if (!text)
        return ENOMEM;
    int cause = write_draft(file->draft, text) && rename(file->draft, file->path) == 0 ? 0 : errno;

    if (cause)
        unlink(file->draft);
    free(text);
    return cause;
}

static void announce(struct state_file *file, bool *flag)
{
    pthread_mutex_lock(&file->lock);
    *flag = true;
    pthread_cond_broadcast(&file->changed);
    pthread_mutex_unlock(&file->lock);
}

static bool await(struct state_file *file, const bool *flag, nanos timeout)
{
    struct timespec deadline = timespec_of(monotonic_now() + timeout);

    pthread_mutex_lock(&file->lock);
    while (!*flag &&
           pthread_cond_clockwait(&file->changed, &file->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    bool is_set = *flag;

    pthread_mutex_unlock(&file->lock);
    return is_set;
}

/* NULL once the file is closed and its last version has been taken. */
static json_t *await_next(struct state_file *file)
{
    pthread_mutex_lock(&file->lock);
    while (!file->next && !file->is_closing)
        pthread_cond_wait(&file->changed, &file->lock);
    json_t *next = file->next;

    file->next = NULL;
    pthread_mutex_unlock(&file->lock);
    return next;
}

static void *run(void *argument)
{
    struct state_file *file = argument;
    int directory_status = prepare_directory(file, &file->read_error);
    int last_cause = 0;

    file->read_status =
        directory_status ? directory_status : load(file->path, &file->content, &file->read_error);
    announce(file, &file->is_read);
    for (json_t *content; directory_status == 0 && (content = await_next(file));) {
        int cause = save(file, content);

        if (cause && cause != last_cause)
            log_warning("cannot write %s: %s", file->path, strerror(cause));
        last_cause = cause;
        json_decref(content);
    }
    announce(file, &file->has_ended);
    return NULL;
}

struct state_file *state_file_open(struct state_directory directory, const char *name)
{
    struct state_file *file = malloc(sizeof *file);

    if (!file)
        return NULL;
    *file = (struct state_file){
        .must_be_private = directory.must_be_private,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    snprintf(file->directory, sizeof file->directory, "%s", directory.path);
    snprintf(file->path, sizeof file->path, "%s/%s", directory.path, name);
    snprintf(file->draft, sizeof file->draft, "%s/%s.new", directory.path, name);
    if (pthread_create(&file->thread, NULL, run, file) == 0)
        return file;
    free(file);
    return NULL;
}

const char *state_file_path(const struct state_file *file)
{
    return file->path;
}

int state_file_take(struct state_file *file, nanos timeout, json_t **content, struct error *error)
{
    *content = NULL;
    if (!await(file, &file->is_read, timeout))
        return -EINPROGRESS;
    *content = file->content;
    *error = file->read_error;
    file->content = NULL;
    return file->read_status;
}

void state_file_replace(struct state_file *file, json_t *content)
{
    pthread_mutex_lock(&file->lock);
    json_t *stale = file->next;

    file->next = content;
    pthread_cond_broadcast(&file->changed);
    pthread_mutex_unlock(&file->lock);
    json_decref(stale);
}

void state_file_close(struct state_file *file)
{
    if (!file)
        return;
    announce(file, &file->is_closing);
    if (!await(file, &file->has_ended, CLOSE_TIMEOUT)) {
        log_warning("gave up waiting for %s", file->path);
        pthread_detach(file->thread); /* it keeps the memory */
        return;
    }
    pthread_join(file->thread, NULL);
    json_decref(file->content);
    json_decref(file->next);
    free(file);
}
