/* What a test owns until it ends: memory, a folder and addresses. */
#include "harness.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define OPEN_FOLDERS 16

struct kept {
    struct kept *next;
    void *object;
    void (*release)(void *object);
};

static struct kept *latest;

static void release_all(void)
{
    while (latest) {
        struct kept *kept = latest;

        latest = kept->next;
        kept->release(kept->object);
        free(kept);
    }
}

void *keep(void *object, void (*release)(void *object))
{
    struct kept *kept = malloc(sizeof *kept);

    if (!kept || !object || (!latest && atexit(release_all)))
        abort();
    *kept = (struct kept){latest, object, release};
    latest = kept;
    return object;
}

void *zeroed(size_t size)
{
    return keep(calloc(1, size), free);
}

char *text_of(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return keep(length < 0 ? NULL : text, free);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void *path)
{
    nftw(path, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(const char *name)
{
    /* Not under $TMPDIR, since a socket's path must be short. */
    static char folder[] = "/tmp/efalnet-test.XXXXXX";
    static bool made;

    if (!made) {
        cr_assert_not_null(mkdtemp(folder));
        keep(folder, remove_folder);
        made = true;
    }
    return text_of("%s/%s", folder, name);
}

const char *scratch_write(const char *name, const void *data, size_t length)
{
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "we");

    cr_assert_not_null(file, "cannot write %s", path);
    cr_assert_eq(fwrite(data, 1, length, file), length);
    cr_assert_eq(fclose(file), 0);
    return path;
}

char *file_read(const char *path, size_t *length)
{
    char *contents;
    size_t size;
    char piece[BUFSIZ];
    int file = open(path, O_RDONLY | O_CLOEXEC);

    if (file < 0)
        cr_assert_fail("cannot read %s", path);
    FILE *copy = open_memstream(&contents, &size);
    for (ssize_t count; (count = read(file, piece, sizeof piece)) > 0;)
        fwrite(piece, 1, count, copy);
    fclose(copy);
    close(file);
    if (length)
        *length = size;
    return keep(contents, free);
}

const char *loopback_address(unsigned host)
{
    unsigned own = 0x8000 + (unsigned)getpid() % 0x7fff;

    return text_of("127.%u.%u.%u", own >> 8, own & 0xff, host);
}

const char *tcp_nid(unsigned host)
{
    return text_of("%s@tcp", loopback_address(host));
}

const char *far_nid(unsigned host)
{
    return text_of("%s@tcp1", loopback_address(host));
}
