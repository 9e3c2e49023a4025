/* Writes under a temporary name beside the file, and renames it at the end. */
#include "efalnetctl/ctl.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

static mode_t default_mode(void)
{
    mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

/* Returns false with errno set. A symbolic link stays, and its target is replaced. */
static bool open_partial(struct output_file *file, const char *path, const struct stat *existing)
{
    char *name;

    catch_stop_to_clean_up();
    signal(SIGXFSZ, SIG_IGN); /* so that the write fails instead */
    file->path = existing ? realpath(path, NULL) : strdup(path);
    if (!file->path || asprintf(&name, "%s.partial-XXXXXX", file->path) < 0)
        return false;
    file->partial = name;
    file->fd = mkostemp(name, O_CLOEXEC);
    if (file->fd < 0)
        return false;
    /* Only root may give a file away, and some file systems have no owners or modes. */
    if (existing)
        (void)!fchown(file->fd, existing->st_uid, existing->st_gid);
    fchmod(file->fd, existing ? existing->st_mode & ACCESSPERMS : default_mode());
    return true;
}

int output_file_open(struct output_file *file, const char *path)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    bool opened;

    *file = (struct output_file){.fd = -1};
    /* A rename would replace a file that we may not write, so that one fails to open. */
    if (exists && (!S_ISREG(status.st_mode) || access(path, W_OK) != 0))
        opened = (file->fd = open(path, O_WRONLY | O_CLOEXEC)) >= 0;
    else
        opened = open_partial(file, path, exists ? &status : NULL);
    return opened ? EXIT_SUCCESS : FAILURE("cannot write %s: %s", path, strerror(errno));
}

int output_file_close(struct output_file *file, int status)
{
    if (!status && file->partial && fsync(file->fd) < 0)
        status = FAILURE("cannot write the data: %s", strerror(errno));
    if (file->fd >= 0 && close(file->fd) < 0 && !status)
        status = FAILURE("cannot write the data: %s", strerror(errno));
    if (!status && file->partial && rename(file->partial, file->path) < 0)
        status = FAILURE("cannot write %s: %s", file->path, strerror(errno));
    if (status && file->partial && file->fd >= 0)
        unlink(file->partial);
    free(file->partial);
    free(file->path);
    return status;
}
