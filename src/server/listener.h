/* The socket at which clients connect, and its place in the file system. */
#pragma once

#include "base/error.h"

#include <sys/un.h>

/* Returns the socket that systemd has passed, and its address; or -ENOENT if it has passed none. */
int listener_inherit(struct sockaddr_un *address, struct error *error);

/* Takes the place of a killed daemon's socket. Returns a descriptor or a negative errno. */
int listener_open(const struct sockaddr_un *address, struct error *error);
