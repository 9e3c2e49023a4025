/* The text that efalnet_error() returns. */
#pragma once

#include "base/common.h"

#include <errno.h>

struct error_text {
    char text[512];
};

/* The calls that close something save and restore this. */
extern _Thread_local struct error_text client_error;

void client_set_error(const char *format, ...) PRINTF_LIKE(1);

/* Sets efalnet_error(), and has the value of `code`, a negative errno. */
#define CLIENT_FAIL(code, ...) (client_set_error(__VA_ARGS__), (code))

/* Sets efalnet_error() after a failed system call: "cannot ACTION: strerror(errno)". */
void client_set_errno(const char *action);

static inline int client_fail_errno(const char *action)
{
    int code = errno;
    client_set_errno(action);
    return code > 0 ? -code : -EIO;
}
