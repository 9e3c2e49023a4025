#include "server/reserve.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

bool reserve_fill(struct reserve *reserve, int original)
{
    while (reserve->count < RESERVE_SIZE) {
        int descriptor = fcntl(original, F_DUPFD_CLOEXEC, 0);

        if (descriptor < 0)
            return errno != EMFILE;
        reserve->descriptors[reserve->count++] = descriptor;
    }
    return true;
}

void reserve_release(struct reserve *reserve, unsigned count)
{
    for (; count > 0 && reserve->count > 0; count--)
        close(reserve->descriptors[--reserve->count]);
}
