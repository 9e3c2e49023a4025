#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

void error_format(struct error *error, const char *format, ...)
{
    int saved_errno = errno; /* FAIL(error, -errno, ...) reads it after this call */
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    errno = saved_errno;
}
