/* Replays each target's corpus, which must keep its invariants and still reach its depth. */
#include "fuzz.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

static unsigned replay_line(const struct target *target, char *line)
{
    size_t length = 0;
    int used;
    uint8_t byte;

    for (const char *at = line; sscanf(at, " %2hhx%n", &byte, &used) == 1; at += used)
        line[length++] = (char)byte;

    uint8_t *bytes = copy_of(line, length);
    unsigned reached = target_run(target, bytes, length);

    free(bytes);
    return reached;
}

static void replay(const struct target *target)
{
    char path[4096];
    char *line = NULL;
    size_t size = 0;
    unsigned reached = 0;

    snprintf(path, sizeof path, "%s/%s.txt", CORPUS_PATH, target->name);
    FILE *file = fopen(path, "r");
    cr_assert_not_null(file, "%s", path);
    while (getline(&line, &size, file) > 0) {
        if (line[0] != '#')
            reached |= replay_line(target, line);
    }
    free(line);
    fclose(file);
    cr_assert_eq(target->depth & ~reached, 0, "%s no longer reaches the depths 0x%x", path,
                 target->depth & ~reached);
}

#define REPLAY(name)                  \
    Test(corpus, name, .timeout = 60) \
    {                                 \
        replay(&name##_target);       \
    }

REPLAY(efa)
REPLAY(tcp)
REPLAY(o2ib)
REPLAY(router)
REPLAY(ping)
REPLAY(selftest)
REPLAY(client)
REPLAY(nid)
REPLAY(soft)
REPLAY(lustre)
