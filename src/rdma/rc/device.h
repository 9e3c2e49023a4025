/*
 * A device with reliable-connected (RC) QPs, real or software, reached through rdma_cm at one local
 * address. Nearly every rdma_cm call can block on firmware, so the registrar makes those of the
 * connections.
 */
#pragma once

#include "base/worker.h"
#include "rdma/device.h"

#include <netinet/in.h>

struct rc_connection;
struct rc_device;

enum rc_device_kind {
    RC_HARDWARE,
    RC_SOFT_ROCE, /* the software device, with InfiniBand's rules */
    RC_SOFT_IWARP,
};

/* Reads soft:ADDRESS or soft:ADDRESS/iwarp. False for any other name. */
bool rc_soft_name_parse(const char *name, struct in_addr *address, enum rc_device_kind *kind);

/* The most private data that InfiniBand carries. It pads shorter data to these lengths. */
#define RC_REQUEST_DATA_MAX 56U
#define RC_ACCEPT_DATA_MAX 196U
#define RC_REJECT_DATA_MAX 148U

struct rc_private_data {
    uint8_t length;
    uint8_t bytes[RC_ACCEPT_DATA_MAX];
};

struct rc_request {
    struct sockaddr_in peer;
    struct rc_private_data data;
};

struct rc_device_options {
    enum rc_device_kind kind;
    struct in_addr address;
    uint16_t port;       /* the service, to listen on and to connect to */
    bool trusts_windows; /* for tests: use them even where the device does not check their ranges */
    struct worker *control;
    struct worker *registrar;
    void *context;

    /*
     * On the registrar: a peer asks to connect. Answer, now or later, with rc_accept() or
     * rc_reject(). `request` stays valid until then.
     */
    void (*requested)(void *context, struct rc_connection *connection,
                      const struct rc_request *request);

    /*
     * On the control thread, at most once: the device was removed or its address has moved. Its
     * connections fail. Close the device, and open it again. `cause` is a constant phrase.
     */
    void (*lost)(void *context, const char *cause);
};

struct rc_device_info {
    bool is_iwarp; /* the active side must send first, and a SEND that finds no receive is fatal */
    bool has_windows;

    /*
     * siw answers a request before it gives the socket to the QP. What arrives in between stays
     * unread until more follows. It does let the passive side send first.
     */
    bool may_miss_first_frame;
};

/* These run on the control thread. */

/*
 * Binds the address and port. -ENODEV means that no RDMA device has the address for now,
 * -EADDRINUSE that the port is taken, and -EACCES that it needs CAP_NET_BIND_SERVICE.
 */
int rc_device_open(const struct rc_device_options *options, struct rc_device **device,
                   struct error *error);

/* Requests wait until this call. No connection makes progress before it either. */
void rc_device_start(struct rc_device *device);

/* Waits for the registrar. After it, neither `requested` nor `lost` runs. It may be repeated. */
void rc_device_stop(struct rc_device *device);

/* Stops it too. Its CQs and MRs must be gone, and every request must have been answered. */
void rc_device_close(struct rc_device *device);

/* These are for any thread. */

const struct rc_device_info *rc_device_info(const struct rc_device *device);

/*
 * For verbs_device_info(), and for a struct verbs_region. Register a region for VERBS_LOCAL_WRITE,
 * which serves sources and sinks alike and gives no peer any access.
 */
struct verbs_device *rc_device_verbs(struct rc_device *device);
