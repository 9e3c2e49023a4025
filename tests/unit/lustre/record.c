/* Makes the tour of a real server through the daemon, and prints its exchanges. */
#include "recording.h"

#include "lib/verify.h"
#include "lustre/driver.h"

#include <stdio.h>

FAKE(ptlrpc_take_reply);
FAKE(ptlrpc_take_bulk);

static void print_bytes(struct span span)
{
    bool is_in_word = false;

    for (size_t at = 0, zeros; at < span.length; at += MAX(zeros, 1)) {
        for (zeros = 0; at + zeros < span.length && !span.bytes[at + zeros];)
            zeros++;
        if (zeros < 4) {
            printf("%s%02x", is_in_word ? "" : " ", span.bytes[at]);
            zeros = 0;
        } else {
            printf(" +%zu", zeros);
        }
        is_in_word = !zeros;
    }
    putchar('\n');
}

/* Called once the reply and any bulk are both there. */
static void print_exchange(const struct rpc *rpc, struct span reply, struct span bulk)
{
    static struct {
        uint8_t room[RPC_REQUEST_MAX];
        struct span request;
    } seen[512];
    static size_t count;

    REQUIRE(count < ARRAY_LENGTH(seen));
    seen[count].request = request_normalise((struct span){rpc->request.bytes, rpc->request.length},
                                            rpc->type, seen[count].room);
    for (size_t i = 0; i < count; i++)
        if (spans_equal(seen[i].request, seen[count].request))
            return;
    printf("> %u", rpc->format->portal);
    print_bytes(seen[count++].request);
    putchar('<');
    print_bytes(reply);
    if (bulk.length) {
        putchar('=');
        print_bytes(bulk);
    }
}

void fake_ptlrpc_take_reply(struct rpc *rpc, size_t offset, struct span reply)
{
    if ((offset || rpc->type == RPC_CONNECT) && (!rpc->bulk.length || rpc->has_bulk))
        print_exchange(rpc, reply, (struct span){rpc->bulk.bytes, rpc->bulk_length});
    real_ptlrpc_take_reply(rpc, offset, reply);
}

void fake_ptlrpc_take_bulk(struct rpc *rpc, struct span data)
{
    if (rpc->reply.bytes)
        print_exchange(rpc, (struct span){rpc->reply.bytes, rpc->reply.length}, data);
    real_ptlrpc_take_bulk(rpc, data);
}

int main(int argc, char **argv)
{
    struct lustre_address address;
    struct caller caller = {0};
    struct ptlrpc *ptlrpc;

    if (argc != 2)
        errx(2, "usage: record MGSNID:/FSNAME");
    if (lustre_parse_address(argv[1], &address, &caller.error) ||
        !(ptlrpc = driver_open(NULL, 30 * SECOND, &caller.error)) ||
        lustre_connect(&caller, ptlrpc, &address))
        errx(1, "%s", caller.error.text);
    unsigned failures = tour(&caller);

    lustre_disconnect(caller.fs);
    driver_close(ptlrpc);
    if (failures)
        errx(1, "%u calls failed; the last: %s", failures, caller.error.text);
    return 0;
}
