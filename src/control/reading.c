#include "control/reading.h"

#include "base/clock.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>

struct reading {
    pthread_t thread;
    bool has_ended;

    /* The thread's, until it has ended. */
    struct config_change change;
    struct config config;
    int status;
    struct error error;
    char text[]; /* the change's bytes, and then its name */
};

static int read_change(struct reading *reading)
{
    const struct config_change *change = &reading->change;
    struct stat file;

    /* A pipe would now be empty, or make us wait. */
    if (!change->bytes && stat(change->name, &file) == 0 && !S_ISREG(file.st_mode))
        return FAIL(&reading->error, -EINVAL,
                    "%s is not a regular file, so it cannot be read again", change->name);
    return config_edit(&reading->config, change, &reading->error);
}

static void *run(void *argument)
{
    struct reading *reading = argument;

    reading->status = read_change(reading);
    return NULL;
}

int reading_start(const struct config *base, const struct config_change *change,
                  struct reading **started, struct error *error)
{
    size_t name_size = change->name ? strlen(change->name) + 1 : 0;
    struct reading *reading = calloc(1, sizeof *reading + change->length + name_size);

    if (!reading)
        return FAIL(error, -ENOMEM, "out of memory for the configuration");
    reading->change = *change;
    if (change->bytes)
        reading->change.bytes = memcpy(reading->text, change->bytes, change->length);
    if (change->name)
        reading->change.name = memcpy(reading->text + change->length, change->name, name_size);
    int status = config_copy(base, &reading->config, error);

    if (status == 0 && (status = -pthread_create(&reading->thread, NULL, run, reading)))
        error_format(error, "cannot start a thread to read the change: %s", strerror(-status));
    if (status) {
        reading->has_ended = true;
        reading_free(reading);
        return status;
    }
    *started = reading;
    return 0;
}

bool reading_await(struct reading *reading, nanos timeout)
{
    const struct timespec deadline = timespec_of(wall_clock_now() + timeout);

    if (!reading->has_ended)
        reading->has_ended = pthread_timedjoin_np(reading->thread, NULL, &deadline) == 0;
    return reading->has_ended;
}

int reading_take(struct reading *reading, struct config *changed, struct error *error)
{
    assert(reading->has_ended);
    *changed = reading->config;
    reading->config = config_default();
    if (reading->status)
        *error = reading->error;
    return reading->status;
}

void reading_free(struct reading *reading)
{
    if (!reading)
        return;
    if (reading_await(reading, 0)) {
        config_free(&reading->config);
        free(reading);
    } else {
        pthread_detach(reading->thread); /* it keeps the memory */
    }
}
