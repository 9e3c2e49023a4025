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

/* A number to store in every reply of one type. One that is all zeros does nothing. */
struct change {
    enum target_kind kind;
    enum rpc_type type;
    unsigned buffer, offset;
    int64_t value; /* its low 32 bits */
};

#define CHANGES_MAX 8
#define STATUS 0, BODY_STATUS
#define LENGTH_OF(buffer) MESSAGE_BUFFERS, MESSAGE_LENGTHS + 4 * (buffer)

/* Replaces the server's script. */
void change_replies(const struct change list[CHANGES_MAX]);
#define CHANGE(...) change_replies((const struct change[CHANGES_MAX]){__VA_ARGS__})

/* For a row of a table. `words` may be NULL. */
void expect_result(size_t row, int64_t result, int64_t expected, const char *words);

/* An import of the recording's target of that kind, with nodes at 198.18.0.1 and upwards. */
extern struct import target;
void target_begin(enum target_kind kind, unsigned nodes, nanos patience);
void target_end(void);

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
