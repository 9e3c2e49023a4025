#include "base/text.h"
#include "efalnetfs/efalnetfs.h"

#include <stdlib.h>
#include <syslog.h>

static _Atomic bool uses_syslog;

void complain_to_syslog(void)
{
    openlog("efalnetfs", LOG_PID, LOG_DAEMON);
    uses_syslog = true;
}

int complain(const char *subject, const char *cause)
{
    char line[PATH_MAX + sizeof(struct error)];

    snprintf(line, sizeof line, "%.*s: %s", PATH_MAX, subject, cause);
    text_hide_controls(line);
    if (uses_syslog)
        syslog(LOG_ERR, "%s", line);
    else
        fprintf(stderr, "efalnetfs: %s\n", line);
    return EXIT_FAILURE;
}
