/* Runs a range of seeds, or replays one. */
#include "core.h"
#include "scenario.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static bool read_seed(const char *text, uint64_t *seed)
{
    char *end;

    errno = 0;
    *seed = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && *end == '\0' && errno == 0;
}

int main(int argc, char **argv)
{
    bool traces = argc > 1 && strcmp(argv[1], "--trace") == 0;
    int count = argc - 1 - traces;
    uint64_t first;
    uint64_t last;

    if (count < 1 || count > 2 || !read_seed(argv[1 + traces], &first) ||
        !read_seed(argv[argc - 1], &last) || last < first) {
        fputs("usage: simulate [--trace] FIRST_SEED [LAST_SEED]\n", stderr);
        return 2;
    }
    if (traces) {
        setlinebuf(stdout); /* so that a crash loses none of it */
        sim.trace = stdout;
    }
    sim_catch_crashes();
    for (uint64_t seed = first; seed != last; seed++)
        scenario_run(seed);
    scenario_run(last);
    printf("seeds %" PRIu64 " to %" PRIu64 " passed in %.1f s of CPU\n", first, last,
           (double)clock() / CLOCKS_PER_SEC);
    for (unsigned i = 0; i < TALLIES; i++)
        printf("%12" PRIu64 " %s\n", sim.tallies[i], tally_names[i]);
    return 0;
}
