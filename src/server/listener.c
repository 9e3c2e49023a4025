#include "server/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

int listener_inherit(struct sockaddr_un *address, struct error *error)
{
    const int listener = SD_LISTEN_FDS_START;
    int count = sd_listen_fds(false);

    if (count == 0)
        return -ENOENT;
    *address = (struct sockaddr_un){0};
    if (count != 1 || sd_is_socket_unix(listener, SOCK_SEQPACKET, 1, NULL, 0) <= 0 ||
        getsockname(listener, (struct sockaddr *)address, &(socklen_t){sizeof *address - 1}) != 0 ||
        !*address->sun_path || fcntl(listener, F_SETFL, O_NONBLOCK) != 0)
        return FAIL(error, -EINVAL,
                    "socket activation must pass one socket, from ListenSequentialPacket=PATH");
    return listener;
}

/* Removes the socket of a daemon that was killed, and nothing else. */
static int clear_path(const struct sockaddr_un *address, struct error *error)
{
    const char *path = address->sun_path;
    struct stat status;

    if (lstat(path, &status) != 0)
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return FAIL(error, -EEXIST, "%s is not a socket; remove it or give another --socket", path);
    int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool is_stale = connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 &&
                    errno == ECONNREFUSED;

    close(probe);
    if (!is_stale)
        return FAIL(error, -EADDRINUSE,
                    "another daemon is using %s; stop it or give another --socket", path);
    unlink(path);
    return 0;
}

int listener_open(const struct sockaddr_un *address, struct error *error)
{
    struct sockaddr_un folder = *address;
    int status = clear_path(address, error);

    if (status)
        return status;
    mkdir(dirname(folder.sun_path), 0755); /* if it matters that this fails, so does the bind */

    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* Nobody can connect before listen(), so the mode is right from the first client on. */
    if (listener >= 0 && bind(listener, (const struct sockaddr *)address, sizeof *address) == 0 &&
        chmod(address->sun_path, 0660) == 0 && listen(listener, SOMAXCONN) == 0)
        return listener;
    status =
        FAIL(error, -errno, "cannot listen at %s: %m; give another --socket", address->sun_path);
    if (listener >= 0)
        close(listener);
    return status;
}
