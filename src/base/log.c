#include "base/log.h"

/* Without this, sd-journal.h would name this file as the origin of every entry. */
#define SD_JOURNAL_SUPPRESS_LOCATION

#include <ctype.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-journal.h>
#include <unistd.h>

#define TEXT_MAX 1024
#define ESCAPED_MAX (4 * TEXT_MAX)
#define FIELDS_MAX 16
#define LINES_PER_WINDOW 5
#define WINDOW (10 * SECOND)

static const struct {
    const char *prefix;
    int priority;
} levels[] = {
    [LOG_LEVEL_ERROR] = {"error: ", LOG_ERR},
    [LOG_LEVEL_WARNING] = {"warning: ", LOG_WARNING},
    [LOG_LEVEL_INFO] = {"", LOG_INFO},
};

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

static bool stderr_is_journal;

/* JOURNAL_STREAM is inherited, so check that it names our own standard error. */
static void look_for_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char own[48];

    if (!stream || fstat(STDERR_FILENO, &status) != 0)
        return;
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    stderr_is_journal = strcmp(stream, own) == 0;
}

struct entry {
    struct iovec fields[FIELDS_MAX];
    int count;
    size_t used;
    char bytes[ESCAPED_MAX + 1024];
};

/* A field for which there is no room is left out. */
PRINTF_LIKE(2) static void entry_add(struct entry *entry, const char *format, ...)
{
    char *field = entry->bytes + entry->used;
    size_t room = sizeof entry->bytes - entry->used;
    va_list arguments;

    va_start(arguments, format);
    size_t length = vsnprintf(field, room, format, arguments);
    va_end(arguments);
    if (length < room && entry->count < FIELDS_MAX) {
        entry->fields[entry->count++] = (struct iovec){field, length};
        entry->used += length;
    }
}

/* The source file's folder. Subfolders of src/lnet and of an LND count as their parent. */
static void entry_add_component(struct entry *entry, const char *file)
{
    const char *lnet = strstr(file, "src/lnet/");
    const char *lnd = strstr(file, "src/lnd/");
    const char *end = lnet  ? lnet + strlen("src/lnet")
                      : lnd ? strchr(lnd + strlen("src/lnd/"), '/')
                            : strrchr(file, '/');
    const char *start = end;

    if (!end)
        return;
    while (start > file && start[-1] != '/')
        start--;
    entry_add(entry, "EFALNET_COMPONENT=%.*s", (int)(end - start), start);
}

/* Each word of the form ADDRESS@NET, so that every line about a NID is found by one match. */
static void entry_add_nids(struct entry *entry, const char *text)
{
    for (const char *at = text; (at = strchr(at, '@')); at++) {
        const char *start = at;
        const char *end = at + 1 + strspn(at + 1, "abcdefghijklmnopqrstuvwxyz0123456789");

        while (start > text && strchr("0123456789abcdef.:", start[-1]))
            start--;
        if (start < at && end > at + 1 && (start == text || !isalpha((unsigned char)start[-1])))
            entry_add(entry, "EFALNET_NID=%.*s", (int)(end - start), start);
    }
}

static bool write_to_journal(struct log_origin origin, enum log_level level, const char *text)
{
    struct entry entry = {0};

    entry_add(&entry, "MESSAGE=%s", text);
    entry_add(&entry, "PRIORITY=%d", levels[level].priority);
    entry_add(&entry, "SYSLOG_IDENTIFIER=efalnetd");
    entry_add(&entry, "CODE_FILE=%s", origin.file);
    entry_add(&entry, "CODE_LINE=%d", origin.line);
    entry_add(&entry, "CODE_FUNC=%s", origin.function);
    entry_add_component(&entry, origin.file);
    entry_add_nids(&entry, text);
    return sd_journal_sendv(entry.fields, entry.count) == 0;
}

void log_from(struct log_origin origin, enum log_level level, const char *format, ...)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    char text[TEXT_MAX];
    char escaped[ESCAPED_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    escape(escaped, text);
    pthread_once(&once, look_for_journal);
    if (!stderr_is_journal || !write_to_journal(origin, level, escaped))
        fprintf(stderr, "efalnetd: %s%s\n", levels[level].prefix, escaped);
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
