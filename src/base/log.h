/*
 * The log: one line on standard error for each call, or one entry with fields where standard error
 * is systemd's journal. Any thread may write to it.
 */
#pragma once

#include "base/common.h"

enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO,
};

struct log_origin {
    const char *file;
    const char *function;
    int line;
};

/* Control characters are escaped, so that text from a peer or a client cannot forge a line. */
void log_from(struct log_origin origin, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3);

/*
 * Between these two, a thread writes the log from a bounded queue. A caller waits for its line, but
 * only briefly, and not at all while the writer is behind. Lines that do not fit are counted.
 */
void log_start_writer(void);
void log_stop_writer(void);

#define log_line(...) log_from((struct log_origin){__FILE__, __func__, __LINE__}, __VA_ARGS__)
#define log_error(...) log_line(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_LEVEL_INFO, __VA_ARGS__)

/* Rate-limits lines that peers or clients can cause. It starts zeroed; one thread owns it. */
struct log_limit {
    nanos window_end;
    unsigned lines;
    uint64_t suppressed;
};

/* Whether another line may be written now: five in ten seconds. Reports how many were not. */
bool log_allowed(struct log_limit *limit, nanos now);

#define log_limited(limit, now, ...)  \
    do {                              \
        if (log_allowed(limit, now))  \
            log_warning(__VA_ARGS__); \
    } while (0)
