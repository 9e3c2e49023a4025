#include "efalnetfs/progress.h"

#include "base/clock.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define PROGRESS_INTERVAL (100 * MILLISECOND)

static struct {
    pthread_mutex_t lock;
    bool is_enabled, is_shown;
    nanos began, next;
    uint64_t files, bytes;
} progress = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void progress_show(nanos now)
{
    double mib = (double)progress.bytes / (1 << 20);

    fprintf(stderr, "%ju files, %.0f MiB, %.0f MiB/s\033[K\r", (uintmax_t)progress.files, mib,
            mib * (double)SECOND / (double)(now - progress.began));
    progress.is_shown = true;
    progress.next = now + PROGRESS_INTERVAL;
}

void progress_add(uint64_t files, uint64_t bytes)
{
    if (!progress.is_enabled)
        return;
    nanos now = monotonic_now();

    pthread_mutex_lock(&progress.lock);
    progress.files += files;
    progress.bytes += bytes;
    if (now >= progress.next)
        progress_show(now);
    pthread_mutex_unlock(&progress.lock);
}

void progress_begin(void)
{
    progress.is_enabled = isatty(STDERR_FILENO);
    progress.began = monotonic_now();
    progress.next = progress.began + PROGRESS_INTERVAL;
}

void progress_end(void)
{
    if (progress.is_shown) {
        progress_show(monotonic_now());
        fputc('\n', stderr);
    }
}
