/* serve: answers GETs from a file of any size. */
#include "efalnetctl/ctl.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Reads all of a file that cannot be read by position, such as a pipe, into a memfd. */
static int copy_to_memory(const char *path, int *fd)
{
    struct input input;
    int status = input_read(path, UINT32_MAX, "4 GiB or more, and not a regular file", &input);

    *fd = status ? -1 : memfd_create("efalnetctl-serve", MFD_CLOEXEC);
    for (size_t done = 0; !status && (*fd < 0 || done < input.length);) {
        ssize_t count = *fd < 0 ? -1 : write(*fd, input.data + done, input.length - done);
        if (count < 0)
            status = FAILURE("cannot keep a copy of %s: %s", path, strerror(errno));
        done += (size_t)count;
    }
    free(input.data);
    return status;
}

/* The files of /proc and /sys look regular, but their size is not that of their contents. */
static int open_file(const char *path, int *fd)
{
    bool standard = strcmp(path, "-") == 0;
    struct stat status;

    if ((standard ? fstat(STDIN_FILENO, &status) : stat(path, &status)) < 0 ||
        !S_ISREG(status.st_mode) || status.st_size <= EFALNET_MTU ||
        (standard && lseek(STDIN_FILENO, 0, SEEK_CUR) != 0))
        return copy_to_memory(path, fd);
    *fd = standard ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    return *fd < 0 ? FAILURE("cannot open %s: %s", path, strerror(errno)) : EXIT_SUCCESS;
}

static int offer_file(struct session *session, struct efalnet_offer **offer)
{
    const struct arguments *arguments = &session->arguments;
    int fd;
    int status = open_file(arguments->words[0], &fd);
    if (!status)
        status = session_connect_to_serve(session);
    if (!status)
        status =
            checked(efalnet_offer_file(session->net, (uint32_t)arguments->number[OPTION_PORTAL],
                                       arguments->number[OPTION_MATCH], fd, offer));
    if (fd >= 0)
        close(fd);
    return status;
}

int command_serve(struct session *session)
{
    struct efalnet_offer *offer = NULL;
    int status = offer_file(session, &offer);
    if (status)
        return status;
    catch_stop_and_say("serving");
    while (!status && !stop_requested()) {
        ssize_t result = efalnet_offer_wait(offer, STOP_CHECK_MS);
        if (result != -ETIMEDOUT && result != -EINTR && !stop_requested())
            status = checked(result);
    }
    efalnet_offer_close(offer);
    return status;
}
