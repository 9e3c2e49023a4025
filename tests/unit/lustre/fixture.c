#include "fixture.h"

#include <stdio.h>

struct caller caller;
static struct inode found;

struct inode *find(const char *path)
{
    MUST(lustre_resolve(&caller, path, true, &found));
    return &found;
}

ssize_t read_checked(struct inode *inode)
{
    static const int marks[] = {0, 65530, 140000, 199995};
    static uint8_t expected[256 << 10], got[sizeof expected];

    for (size_t i = 0; i < ARRAY_LENGTH(marks); i++)
        sprintf((char *)expected + marks[i], "%d", marks[i]);
    memset(got, 0xff, sizeof got);
    ssize_t length = lustre_read(&caller, inode, 0, (struct span){got, sizeof got});

    if (length > 0)
        cr_assert_arr_eq(got, expected, length);
    return length;
}

void connect_plainly(void)
{
    MUST(server_connect(&caller, RECORDED_ADDRESS, NULL));
}

void disconnect(void)
{
    if (caller.fs)
        lustre_disconnect(caller.fs);
    caller.fs = NULL;
    inode_free(&found);
    cr_assert_eq(server.in_flight, 0);
    cr_assert(cds_list_empty(&server.ptlrpc.active));
}
