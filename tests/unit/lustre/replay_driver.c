/* Takes the place of src/lustre/driver.c, so that efalnetfs's commands run on the recording. */
#include "server.h"

#include "lib/verify.h"
#include "lustre/driver.h"

#include <fcntl.h>
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <sys/file.h>
#include <unistd.h>

FAKE(geteuid);
FAKE(getegid);
FAKE(getgroups);

/* The recording is root's. */
uid_t fake_geteuid(void)
{
    return 0;
}

gid_t fake_getegid(void)
{
    return 0;
}

int fake_getgroups(int size, gid_t *groups) /* NOLINT(readability-non-const-parameter) */
{
    (void)size;
    (void)groups;
    return 0;
}

static const char *scenario;

static void silence_target(struct answer *answer)
{
    answer->is_lost = strcmp(answer->rpc->import->uuid, scenario) == 0;
}

static void read_local_file(struct answer *answer, int fd)
{
    const struct rpc *rpc = answer->rpc;
    uint8_t obdo[208] = {0};
    uint8_t *bytes = realloc(answer->bulk.bytes, rpc->bulk.length);
    ssize_t length = pread(fd, bytes, rpc->bulk.length, (off_t)load_le64(rpc_buffer(rpc, 3)));
    bool is_adler = load_le32(rpc_buffer(rpc, 1) + 96) >> 12 == CHECKSUM_ADLER;

    REQUIRE(length >= 0);
    store_le32(obdo + 100, is_adler ? isal_adler32(1, bytes, (uint64_t)length)
                                    : ~crc32_iscsi(bytes, (int)length, UINT32_MAX));
    answer_replace(answer, (struct span){obdo, sizeof obdo}, (struct span){0});
    store_le32(answer->reply.buffers[0].bytes + BODY_STATUS, (uint32_t)length);
    answer->bulk = (struct span){bytes, (size_t)length};
    answer->is_bulk_lost = false;
}

/* Every object is the local file, whose mtime stands for the data version. The times stay. */
static void serve_local_file(struct answer *answer)
{
    struct stat stat;

    if (answer->rpc->import->kind != TARGET_OST)
        return;
    int fd = open(scenario, O_RDONLY | O_CLOEXEC);

    REQUIRE(fd >= 0 && flock(fd, LOCK_SH) == 0 && fstat(fd, &stat) == 0);
    if (answer->rpc->type == RPC_READ) {
        read_local_file(answer, fd);
    } else if (answer->rpc->type == RPC_GETATTR) {
        store_le64(answer->reply.buffers[1].bytes + 32, (uint64_t)stat.st_size);
        store_le64(answer->reply.buffers[1].bytes + 176, (uint64_t)stat.st_mtime);
    }
    close(fd);
}

/* In place of a socket, the test may name a target that never answers, or a local file. */
struct ptlrpc *driver_open(const char *socket, nanos patience, struct error *error)
{
    (void)error;
    scenario = socket;
    server_start(patience, !socket ? NULL : *socket == '/' ? serve_local_file : silence_target);
    if (socket && *socket != '/')
        server.real_second_us = 500;
    return &server.ptlrpc;
}

void driver_close(struct ptlrpc *ptlrpc)
{
    REQUIRE(!server.in_flight && cds_list_empty(&ptlrpc->active));
}
