#include "fake_log.h"

#include "base/log.h"
#include "verify.h"

#include <stdarg.h>
#include <stdio.h>

void (*log_observer)(const char *line);

FAKE(log_from) PRINTF_LIKE(3);
FAKE(log_allowed);

void fake_log_from(struct log_origin origin, enum log_level level, const char *format, ...)
{
    char line[1024];
    va_list arguments;

    (void)origin, (void)level;
    if (!log_observer)
        return;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    log_observer(line);
}

/* Only a program that is linked with `unlimited_log` has this one. */
bool fake_log_allowed(struct log_limit *limit, nanos now)
{
    (void)limit, (void)now;
    return log_observer != NULL;
}
