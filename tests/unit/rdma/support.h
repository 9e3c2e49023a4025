/* Software devices on this process's own loopback addresses, and a peer that is only a socket. */
#pragma once

#include "rdma/qp.h"
#include "resources.h"

#include <criterion/criterion.h>
#include <netinet/in.h>

#define QKEY 0x1111
#define FRAME_SIZE 8900
#define MIB (1024 * 1024)
#define LOG_MAX 4096

#define VERBS_SUITE(name) TestSuite(name, .init = suite_begin, .fini = suite_end, .timeout = 60)
void suite_begin(void);
void suite_end(void);

/* `host` is 1 to 3. */
struct in_addr host_address(int host);
void host_gid(int host, uint8_t gid[16]);
const char *host_device_name(int host);

uint8_t *pattern(size_t length, unsigned seed);

/* These fail the test on an error, and are undone at its end, in reverse. */
struct verbs_device *open_device(int host);
struct verbs_ah *address_of(struct verbs_device *device, int host);
struct verbs_mr *register_memory(struct verbs_device *device, void *memory, size_t length,
                                 enum verbs_access access);
/* Undoes one of them now. */
void undo(void *object);

struct logged {
    struct verbs_completion completion;
    uint8_t *frame; /* a copy */
};

/* A queue, and all that has completed on it. */
struct endpoint {
    struct verbs_qp *queue;
    bool stalled; /* pump() passes it by */
    size_t send_count;
    size_t receive_count;
    struct logged sends[LOG_MAX];
    struct logged receives[LOG_MAX];
};

extern const struct verbs_qp_options default_options;
struct endpoint *open_endpoint(struct verbs_device *device, const struct verbs_qp_options *options);

/* Polls each endpoint once, and calls `pump_also` if that is set. */
void pump(void);
extern void (*pump_also)(void);

#define PUMP_UNTIL(condition) \
    while (!(condition))      \
    pump()

void send_text(struct endpoint *from, const struct verbs_destination *to, const char *text,
               uint64_t tag);
void read_into(struct endpoint *from, const struct verbs_destination *to,
               const struct verbs_mr *sink, const struct verbs_mr *source, uint32_t length,
               uint64_t tag);

/* Pumps until the SEND or READ with this tag has completed. */
const struct verbs_completion *completion_of(struct endpoint *endpoint, uint64_t tag);

/* Two devices with a queue each, and address handles both ways. */
struct couple {
    struct verbs_device *near_device;
    struct verbs_device *far_device;
    struct endpoint *near;
    struct endpoint *far;
    struct verbs_destination to_far;
    struct verbs_destination to_near;
};

struct couple open_couple(const struct verbs_qp_options *options);

/* The wire, written out apart from the device's own code. */
enum {
    RAW_SEND = 1,
    RAW_READ = 2,
    RAW_ANSWER = 3,
};

struct raw_header {
    uint64_t kind, status, tag, requester, responder, qkey, length, key, address;
};

extern uint16_t raw_port; /* that of the software EFA device, unless a test sets another */

int raw_listen(int host);
int raw_connect(int from_host, int to_host);

/* These pump while they wait. */
int raw_accept(int listener);
void raw_write(int fd, const void *bytes, size_t length);
void raw_write_header(int fd, struct raw_header header);
bool raw_read(int fd, void *bytes, size_t length); /* false at the end of the stream */
struct raw_header raw_read_header(int fd);
bool raw_is_closed(int fd); /* false if a byte comes instead */

/* The device's own socket of that connection. */
int raw_other_end(int fd);

/* These wait, without pumping, until the device's socket has what was written, or the reset. */
void raw_await_arrival(int fd);
void raw_reset(int fd);

void raw_encode(struct raw_header header, uint8_t bytes[32]);
struct raw_header raw_answer(struct raw_header request, uint64_t status, uint64_t length);

bool is_readable(int fd, int milliseconds);
