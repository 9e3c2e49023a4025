#include "base/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define TEXT_MAX 1024
#define LINES_PER_WINDOW 5
#define WINDOW (10 * SECOND)

static void escape(char *out, const char *text)
{
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        if (*byte < ' ' || *byte == 0x7f)
            out += sprintf(out, "\\x%02x", *byte);
        else
            *out++ = (char)*byte;
    }
    *out = '\0';
}

void log_line(enum log_level level, const char *format, ...)
{
    static const char *const prefixes[] = {
        [LOG_LEVEL_ERROR] = "error: ",
        [LOG_LEVEL_WARNING] = "warning: ",
        [LOG_LEVEL_INFO] = "",
    };
    char text[TEXT_MAX];
    char escaped[4 * TEXT_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    escape(escaped, text);
    fprintf(stderr, "efalnetd: %s%s\n", prefixes[level], escaped);
}

bool log_allowed(struct log_limit *limit, nanos now)
{
    if (now >= limit->window_end) {
        if (limit->suppressed)
            log_warning("%" PRIu64 " warnings were left out", limit->suppressed);
        *limit = (struct log_limit){.window_end = now + WINDOW};
    }
    if (limit->lines == LINES_PER_WINDOW) {
        limit->suppressed++;
        return false;
    }
    limit->lines++;
    return true;
}
