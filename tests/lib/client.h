/* A libefalnet client with one region, and the steps that most tests of real daemons share. */
#pragma once

#include "base/common.h"
#include "lib/harness.h"

#include <errno.h>
#include <string.h>

#define PORTAL 40
#define BULK 65537U /* long enough to travel by READ */
#define BRIEF_MS 200

/* The region: a pattern that no other client has, and then zeros for arriving data. */
#define SINK_OFFSET (EFALNET_MTU + 4096)
#define SINK_SIZE (8U << 20)

struct client {
    struct daemon *daemon;
    struct efalnet *net;
    struct efalnet_region *region;
    uint8_t *source;
    uint8_t *sink;
    struct efalnet_nid nid; /* where others send to reach it */
};

struct client *client_open(struct daemon *daemon);
struct client *client_connect(struct daemon *daemon, uint32_t flags);

/* On a daemon of its own. */
struct client *client_start(unsigned workers);

/* These fill in the region and the target, and PORTAL unless another is given. */
efalnet_id client_queue_entry(struct client *client, struct efalnet_entry entry);
efalnet_id client_put(struct client *from, const struct client *to, struct efalnet_transfer put);
efalnet_id client_get(struct client *from, const struct client *to, struct efalnet_transfer get);

/* The entry is in place on return. */
efalnet_id client_attach(struct client *client, struct efalnet_entry entry);

struct efalnet_event client_next(struct client *client);

#define EXPECT_EVENT(client, type, status) \
    client_expect(client, EFALNET_EVENT_##type, status, __FILE__, __LINE__)
struct efalnet_event client_expect(struct client *client, uint16_t type, int status,
                                   const char *file, int line);

void assert_no_event(struct client *client);

/* Moves a short and a long message by PUT and by GET. Neither may have other events due. */
void assert_healthy(struct client *from, struct client *to);

/* Sends the region's first MiB to where no entry wants it. Returns the status of that PUT. */
int put_from_region(struct efalnet *net, struct efalnet_region *region, struct efalnet_nid target);

#define RUN(daemon, ...) process_expect(ctl_start(daemon, WORDS(__VA_ARGS__)), 0)

/* Bytes that do not repeat, and differ with the seed. */
void fill_pattern(void *data, size_t length, uint64_t seed);

/* A file of such bytes. */
const char *pattern_file(const char *name, size_t length);
void assert_same_files(const char *path, const char *other_path);

bool is_zero(const uint8_t *data, size_t length);
bool same_nid(const struct efalnet_nid *nid, const struct efalnet_nid *other);
json_t *connection_of(const struct daemon *daemon, const char *role);

/* Waits until it holds no message and no operation. */
void await_drained(const struct daemon *daemon);
