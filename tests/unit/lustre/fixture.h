/* What the tests of the client share. */
#pragma once

#include "server.h"

#include <criterion/criterion.h>
#include <errno.h>

#define FILE_SIZE 200001 /* of each file of make-tour */

extern struct caller caller;

#define MUST(call) cr_assert_geq(call, 0, "%s", caller.error.text)
#define FAILS(call, status, words)                                                     \
    do {                                                                               \
        cr_assert_eq(call, status, "%s", caller.error.text);                           \
        cr_assert_not_null(strstr(caller.error.text, words), "%s", caller.error.text); \
    } while (0)

/* Valid until the next call. */
struct inode *find(const char *path);

/* Reads all of a file of the tour, and checks each byte that comes. */
ssize_t read_checked(struct inode *inode);

void connect_plainly(void);
void disconnect(void);

static inline bool is(const struct answer *answer, enum target_kind kind, enum rpc_type type)
{
    return answer->rpc->import->kind == kind && answer->rpc->type == type;
}

static inline uint8_t *reply_buffer(const struct answer *answer, unsigned index)
{
    return answer->reply.buffers[index].bytes;
}
