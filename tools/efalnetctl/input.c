/* Reading a whole file or pipe, and no more of it than a limit. */
#include "efalnetctl/ctl.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Returns 0 or a negative errno. */
static int read_all(int fd, size_t limit, struct input *input)
{
    struct stat status;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_size - lseek(fd, 0, SEEK_CUR) > (off_t)limit)
        return -EFBIG;

    size_t capacity = 0;
    while (input->length <= limit) {
        if (input->length == capacity) {
            capacity = MIN(MAX(2 * capacity, EFALNET_MTU), limit + 1);
            char *data = realloc(input->data, capacity);
            if (!data)
                return -ENOMEM;
            input->data = data;
        }
        ssize_t count = read(fd, input->data + input->length, capacity - input->length);
        if (count <= 0)
            return count < 0 ? -errno : 0;
        input->length += (size_t)count;
    }
    return -EFBIG;
}

int input_read(const char *path, size_t limit, const char *too_long, struct input *input)
{
    *input = (struct input){0};
    bool standard = strcmp(path, "-") == 0;
    const char *name = standard ? "standard input" : path;
    int fd = standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return FAILURE("cannot open %s: %s", name, strerror(errno));
    int result = read_all(fd, limit, input);
    if (!standard)
        close(fd);
    if (result == -EFBIG)
        return FAILURE("%s is %s", name, too_long);
    return result < 0 ? FAILURE("cannot read %s: %s", name, strerror(-result)) : EXIT_SUCCESS;
}
