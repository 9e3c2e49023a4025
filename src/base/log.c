#include "base/log.h"

#include "base/clock.h"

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
#define QUEUE_LENGTH 128
#define LINE_WAIT (100 * MILLISECOND)
#define STOP_WAIT SECOND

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

/* The source file's top folder, not counting src/ and src/lnd/. The tree may lie in /usr/src. */
static void entry_add_component(struct entry *entry, const char *file)
{
    const char *start = strrchr(file, '/');

    if (!start)
        return;
    while (start > file && start[-1] != '/')
        start--;
    bool is_main = strncmp(start, "efalnetd/", strlen("efalnetd/")) == 0;

    for (const char *at = file; !is_main && (at = strstr(at, "src/"));)
        start = at += strlen("src/");
    if (strncmp(start, "lnd/", strlen("lnd/")) == 0)
        start += strlen("lnd/");
    entry_add(entry, "EFALNET_COMPONENT=%.*s", (int)strcspn(start, "/"), start);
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

struct line {
    struct log_origin origin;
    enum log_level level;
    uint64_t dropped_after; /* lines that found the queue full */
    char text[TEXT_MAX];
};

/* Not through stdio, since exit() would wait for a stream that is blocked. */
static void write_line(const struct line *line)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    char escaped[ESCAPED_MAX];
    char whole[ESCAPED_MAX + 32];

    escape(escaped, line->text);
    pthread_once(&once, look_for_journal);
    if (stderr_is_journal && write_to_journal(line->origin, line->level, escaped))
        return;
    int length = sprintf(whole, "efalnetd: %s%s\n", levels[line->level].prefix, escaped);

    for (ssize_t at = 0, written = 1; at < length && written > 0; at += written)
        written = write(STDERR_FILENO, whole + at, length - at);
}

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t writer;
    bool has_writer;
    bool is_behind; /* a caller has given up waiting, and the queue has not been empty since */
    uint64_t added;
    uint64_t written;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static struct line queued_lines[QUEUE_LENGTH];

static void write_with_drops(const struct line *line)
{
    write_line(line);
    if (line->dropped_after) {
        struct line note = {.origin = {__FILE__, __func__, __LINE__}, .level = LOG_LEVEL_WARNING};

        snprintf(note.text, sizeof note.text,
                 "%" PRIu64 " lines were dropped while the log was not being read",
                 line->dropped_after);
        write_line(&note);
    }
}

static void *run_writer(void *unused)
{
    pthread_mutex_lock(&queue.lock);
    while (queue.has_writer) {
        if (queue.written == queue.added) {
            queue.is_behind = false;
            pthread_cond_wait(&queue.changed, &queue.lock);
            continue;
        }
        /* Callers change only the newest line of a full queue, which is never this one. */
        const struct line *line = &queued_lines[queue.written % QUEUE_LENGTH];

        pthread_mutex_unlock(&queue.lock);
        write_with_drops(line);
        pthread_mutex_lock(&queue.lock);
        queue.written++;
        pthread_cond_broadcast(&queue.changed);
    }
    pthread_mutex_unlock(&queue.lock);
    return unused;
}

/* With the lock held. Returns whether every line so far has been written. */
static bool await_writer(nanos timeout)
{
    struct timespec deadline = timespec_of(monotonic_now() + timeout);
    uint64_t added = queue.added;

    while (queue.written < added &&
           pthread_cond_clockwait(&queue.changed, &queue.lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    return queue.written >= added;
}

/* The wait keeps a line from being lost to a crash that follows it. */
static void enqueue(const struct line *line)
{
    if (queue.added - queue.written == QUEUE_LENGTH) {
        queued_lines[(queue.added - 1) % QUEUE_LENGTH].dropped_after++;
        return;
    }
    queued_lines[queue.added++ % QUEUE_LENGTH] = *line;
    pthread_cond_broadcast(&queue.changed);
    if (!queue.is_behind && !await_writer(LINE_WAIT))
        queue.is_behind = true;
}

void log_from(struct log_origin origin, enum log_level level, const char *format, ...)
{
    struct line line = {.origin = origin, .level = level};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line.text, sizeof line.text, format, arguments);
    va_end(arguments);
    pthread_mutex_lock(&queue.lock);
    if (queue.has_writer)
        enqueue(&line);
    else
        write_line(&line);
    pthread_mutex_unlock(&queue.lock);
}

void log_start_writer(void)
{
    pthread_mutex_lock(&queue.lock);
    queue.has_writer = pthread_create(&queue.writer, NULL, run_writer, NULL) == 0;
    pthread_mutex_unlock(&queue.lock);
}

/* A writer that is blocked is left to the process's exit. */
void log_stop_writer(void)
{
    pthread_mutex_lock(&queue.lock);
    bool can_join = queue.has_writer && await_writer(STOP_WAIT) && queue.written == queue.added;

    if (can_join)
        queue.has_writer = false;
    pthread_cond_broadcast(&queue.changed);
    pthread_mutex_unlock(&queue.lock);
    if (can_join)
        pthread_join(queue.writer, NULL);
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
