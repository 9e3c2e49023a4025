/* The progress bar of a long transfer. */
#include "base/clock.h"
#include "efalnetctl/ctl.h"

#include <unistd.h>

#define BAR "##############################"
#define BAR_WIDTH ((int)sizeof BAR - 1)
#define MIB 1048576.0

struct progress progress_begin(int data_fd)
{
    return (struct progress){.enabled = isatty(STDERR_FILENO) && !isatty(data_fd),
                             .began = monotonic_now()};
}

void progress_show(struct progress *bar, uint64_t done, uint64_t total)
{
    if (!bar->enabled)
        return;
    double mib = (double)done / MIB;
    double rate = mib * (double)SECOND / (double)(monotonic_now() - bar->began + 1);
    double share = done < total ? (double)done / (double)total : 1;

    if (total == EFALNET_WHOLE)
        fprintf(stderr, "\r%.0f MiB, %.0f MiB/s\033[K", mib, rate);
    else
        fprintf(stderr, "\r[%-*.*s] %3d%% of %.0f MiB, %.0f MiB/s\033[K", BAR_WIDTH,
                (int)(share * BAR_WIDTH), BAR, (int)(share * 100), (double)total / MIB, rate);
    bar->shown = true;
}

void progress_end(struct progress *bar, int64_t total)
{
    if (!bar->shown)
        return;
    if (total >= 0)
        progress_show(bar, (uint64_t)total, (uint64_t)total);
    fputc('\n', stderr);
}
