/* The commands that send and receive messages. */
#include "efalnetctl/command.h"

#include <limits.h>

static const struct command commands[] = {
    {"ping", "NID... [--source NID] [--timeout S]", "Ask a node for its NIDs", "ping 10.0.1.7@tcp",
     command_ping, .nid_operands = INT_MAX, .optional = WITH(SOURCE) | WITH(TIMEOUT),
     .least_operands = 1, .most_operands = INT_MAX,
     .letters = LETTERS([OPTION_SOURCE] = 's', [OPTION_TIMEOUT] = 't')},
    {"put", "NID --portal P --match BITS [--offset N] [--ack] [--timeout S] FILE",
     "Send FILE, or standard input for -, as one message",
     "put 10.0.1.7@tcp --portal 40 --match 1 --ack notes.txt", command_put, .nid_operands = 1,
     .required = WITH(PORTAL) | WITH(MATCH), .optional = WITH(OFFSET) | WITH(ACK) | WITH(TIMEOUT),
     .least_operands = 2, .most_operands = 2},
    {"get", "NID --portal P --match BITS [--length N] [--output FILE] [OPTION...]",
     "Read any amount from a peer", "get 10.0.1.7@tcp --portal 40 --match 1 --output notes.txt",
     command_get, .nid_operands = 1, .required = WITH(PORTAL) | WITH(MATCH),
     .optional = WITH(LENGTH) | WITH(OFFSET) | WITH(OUTPUT) | WITH(TIMEOUT), .least_operands = 1,
     .most_operands = 1},
    {"listen", "--portal P [--match BITS] [--count N]", "Write each PUT to standard output",
     "listen --portal 40 --count 1", command_listen, .required = WITH(PORTAL),
     .optional = WITH(MATCH) | WITH(COUNT)},
    {"serve", "--portal P --match BITS FILE", "Answer GETs from FILE until stopped",
     "serve --portal 40 --match 1 notes.txt", command_serve, .required = WITH(PORTAL) | WITH(MATCH),
     .least_operands = 1, .most_operands = 1},
    {"bench", "--serve | NID [--op put|get|latency] [--size BYTES] [OPTION...]",
     "Measure from client to client", "bench 1.7.79.0@efa --op get --size 1048576", command_bench,
     .nid_operands = 1,
     .optional = WITH(SERVE) | WITH(OP) | WITH(SIZE) | WITH(SECONDS) | WITH(DEPTH) | WITH(COPY) |
                 WITH(MULTI_RAIL),
     .most_operands = 1},
    {"selftest", "--serve | NID... [--from NIDS] [--test T] [--size 4K,64K..1M] [OPTION...]",
     "Be a node or the console of lnet_selftest",
     "selftest 1.7.79.0@efa --test read,write --size 1M", command_selftest, .nid_operands = INT_MAX,
     .optional = WITH(SERVE) | WITH(FROM) | WITH(TEST) | WITH(SIZE) | WITH(CONCURRENCY) |
                 WITH(SECONDS) | WITH(CHECK) | WITH(TIMEOUT) | WITH(FORCE),
     .unread = WITH(SIZE), .most_operands = INT_MAX},
};

const struct command_group traffic_commands = {"Send and receive", NULL, commands,
                                               ARRAY_LENGTH(commands)};
