#include "usage.h"

#include <stdlib.h>
#include <string.h>

static int64_t number_after(const char *text, const char *key)
{
    const char *found = strstr(text, key);

    return found ? strtoll(found + strlen(key), NULL, 10) : -1;
}

static int64_t heap_kib(struct board *board)
{
    atomic_store(&board->heap_bytes, 0);
    AWAIT(atomic_load(&board->heap_bytes));
    return (int64_t)atomic_load(&board->heap_bytes) / 1024;
}

struct usage usage_of(struct cluster *cluster)
{
    const struct daemon *daemon = cluster->daemons[STEADY];
    pid_t pid = daemon->process->pid;
    const char *status = file_read(text_of("/proc/%d/status", pid), NULL);
    struct usage usage = {
        .descriptors = (int64_t)open_descriptors(daemon),
        .shared_mappings = occurrences(file_read(text_of("/proc/%d/maps", pid), NULL), "/memfd:"),
        .heap_kib = MEMORY_IS_MEASURABLE ? heap_kib(cluster->board) : 0,
        .mapped_kib = number_after(status, "VmData:"),
        .resident_kib = number_after(status, "RssAnon:"),
    };

    cr_assert(usage.mapped_kib > 0 && usage.resident_kib > 0, "no sizes in:\n%s", status);
    /* Last, since asking takes a connection. */
    usage.messages = statistic(daemon, "msgs_alloc");
    return usage;
}
