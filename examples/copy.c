/*
 * Copies a file of any size between nodes, with queued operations on a region.
 *
 *     copy receive FILE      on one node, first
 *     copy send NID FILE     on the other
 *
 * Each piece is a PUT whose header data is its place in the file, so pieces may arrive in any
 * order. When all are acknowledged, an empty PUT marks the end. The file is read straight into
 * the region from which the daemon sends, and written straight from that in which it receives.
 */
#include <efalnet.h>

#include <err.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PORTAL 43
#define BUFFERS 8 /* of one piece each; an operation's user data is its buffer's number */
#define TIMEOUT_MS 10000

static void check(int64_t result)
{
    if (result < 0)
        errx(EXIT_FAILURE, "%s", efalnet_error());
}

static struct efalnet_event next_event(struct efalnet *net)
{
    struct efalnet_event event;
    check(efalnet_wait(net, &event, 1, -1));
    if (event.status < 0)
        errx(EXIT_FAILURE, "%s", efalnet_status_text(event.status));
    return event;
}

/* Sends the file's next piece from a buffer. Returns false at the end of the file. */
static bool send_piece(struct efalnet *net, int file, struct efalnet_transfer *put, uint64_t buffer)
{
    put->user_data = buffer;
    put->offset = buffer * EFALNET_MTU;
    ssize_t length =
        read(file, (char *)efalnet_region_data(put->region) + put->offset, EFALNET_MTU);
    if (length < 0)
        err(EXIT_FAILURE, "cannot read the file");
    put->length = (uint64_t)length;
    if (length == 0)
        return false;
    check(efalnet_queue_put(net, put));
    check(efalnet_submit(net));
    put->header_data += put->length;
    return true;
}

static void send_file(struct efalnet *net, const char *nid, int file)
{
    struct efalnet_transfer put = {
        .portal = PORTAL, .flags = EFALNET_ACK, .timeout_ms = TIMEOUT_MS};
    check(efalnet_nid_parse(nid, &put.target));
    check(efalnet_region_create(net, BUFFERS * EFALNET_MTU, EFALNET_REGION_PRIVATE_SOURCE,
                                &put.region));

    unsigned in_flight = 0;
    while (in_flight < BUFFERS && send_piece(net, file, &put, in_flight))
        in_flight++;
    while (in_flight > 0)
        if (!send_piece(net, file, &put, next_event(net).user_data))
            in_flight--;

    check(efalnet_queue_put(net, &put)); /* empty, as the last read was */
    next_event(net);
}

static void attach_buffer(struct efalnet *net, struct efalnet_region *region, uint64_t buffer)
{
    struct efalnet_entry entry = {
        .user_data = buffer,
        .region = region,
        .offset = buffer * EFALNET_MTU,
        .length = EFALNET_MTU,
        .portal = PORTAL,
        .threshold = 1,
        .flags = EFALNET_ALLOW_PUT | EFALNET_AUTO_UNLINK,
    };
    check(efalnet_queue_attach(net, &entry));
}

static void write_piece(int file, const struct efalnet_event *piece)
{
    for (size_t done = 0; done < piece->length;) {
        ssize_t count = pwrite(file, (char *)piece->data + done, piece->length - done,
                               (off_t)(piece->header_data + done));
        if (count < 0)
            err(EXIT_FAILURE, "cannot write the file");
        done += (size_t)count;
    }
}

static void receive_file(struct efalnet *net, int file)
{
    struct efalnet_region *region;
    check(efalnet_region_create(net, BUFFERS * EFALNET_MTU, EFALNET_REGION_SINK, &region));
    check(efalnet_set_lazy(net, PORTAL, 1)); /* A piece waits if every buffer is full. */
    for (unsigned buffer = 0; buffer < BUFFERS; buffer++)
        attach_buffer(net, region, buffer);
    check(efalnet_sync(net));
    fputs("listening\n", stderr);

    uint64_t size = UINT64_MAX;
    for (uint64_t received = 0; received < size;) {
        struct efalnet_event piece = next_event(net);
        if (piece.length == 0)
            size = piece.header_data;
        write_piece(file, &piece);
        received += piece.length;
        attach_buffer(net, region, piece.user_data);
    }
}

int main(int argc, char **argv)
{
    bool sending = argc == 4 && strcmp(argv[1], "send") == 0;
    if (!sending && !(argc == 3 && strcmp(argv[1], "receive") == 0))
        errx(2, "usage: copy receive FILE, then copy send NID FILE");

    struct efalnet *net;
    check(efalnet_connect(NULL, EFALNET_RECONNECT, &net));
    const char *path = argv[argc - 1];
    int file = open(path, sending ? O_RDONLY : O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (file < 0)
        err(EXIT_FAILURE, "cannot open %s", path);
    if (sending)
        send_file(net, argv[2], file);
    else
        receive_file(net, file);
    efalnet_close(net);
    if (close(file) < 0)
        err(EXIT_FAILURE, "cannot close %s", path);
    return EXIT_SUCCESS;
}
