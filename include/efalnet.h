/*
 * libefalnet: send and receive LNet messages through efalnetd. docs/api.md is the manual.
 *
 * A call that fails returns a negative errno, and efalnet_error() then gives the cause in a line.
 * Only one thread at a time may use a handle and its objects. A forked child may not use them.
 * Reserved fields must be zero, so initialise each struct: `struct efalnet_entry e = {0};`.
 */
#ifndef EFALNET_H
#define EFALNET_H

#include <efalnet/protocol.h> /* struct efalnet_nid, the flags, the event types and the limits */

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

struct efalnet;        /* a connection to the daemon */
struct efalnet_region; /* memory that the device reads and writes directly */
struct efalnet_inbox;  /* PUTs, kept until efalnet_receive() takes them */
struct efalnet_offer;  /* data that peers may GET */

/* Identifies an operation or entry until its final event. It is positive and never reused. */
typedef int64_t efalnet_id;

/* A flag of a transfer or an entry: it may have any length, and moves in pieces of EFALNET_MTU. */
#define EFALNET_LARGE 0x10000U
/* With this flag too, a transfer has EFALNET_EVENT_PROGRESS events before its final one. */
#define EFALNET_PROGRESS 0x20000U
#define EFALNET_EVENT_PROGRESS 0x80

/* A PUT or a GET. */
struct efalnet_transfer {
    uint64_t user_data;            /* comes back in its events */
    struct efalnet_region *region; /* may be NULL if length is 0 */
    uint64_t offset;               /* of the buffer in the region */
    uint64_t length;               /* at most EFALNET_MTU, without EFALNET_LARGE */
    struct efalnet_nid target;
    uint32_t portal;
    uint64_t match_bits;
    uint64_t header_data; /* PUT: handed to the target with the data */
    uint32_t remote_offset;
    uint32_t flags;      /* EFALNET_SEND_EVENT, _EXACT_NID; PUT: _ACK, _NO_WAKE; GET: _TRUNCATE */
    uint32_t timeout_ms; /* 0 is the daemon's transaction_timeout; or EFALNET_NO_TIMEOUT */
    uint32_t pid;        /* of the target; 0 means LNet's usual PID, 12345 */
    struct efalnet_nid source; /* the local interface to use; zeros for any */
    uint32_t reserved[5];
    uint64_t large_offset; /* with EFALNET_LARGE, in place of remote_offset */
};

/* A match entry (ME) and its buffer (MD). Peers may PUT to it, GET from it, or both. */
struct efalnet_entry {
    uint64_t user_data;
    struct efalnet_region *region;
    uint64_t offset;
    uint64_t length;         /* below 4 GiB, without EFALNET_LARGE */
    struct efalnet_nid peer; /* the only node that may match; zeros for any */
    uint32_t portal;
    uint64_t match_bits;
    uint64_t ignore_bits;
    uint32_t threshold; /* how many messages it takes, below 2^31; 0 is no limit */
    uint32_t flags;     /* EFALNET_ALLOW_PUT, _ALLOW_GET or both, and any others of ATTACH */
    uint32_t max_size;  /* bytes per message, at most `length`; 0 is all that is left */
    uint32_t pid;       /* the only PID that may match; 0 for any */
    uint32_t reserved[12];
};

struct efalnet_event {
    uint64_t user_data;
    efalnet_id id;
    void *data;     /* where the message's bytes are, in the region */
    uint16_t type;  /* EFALNET_EVENT_... */
    uint16_t flags; /* EFALNET_FINAL: the last event; the buffer may be reused */
    int32_t status; /* 0 or a negative errno; see efalnet_status_text() */
    uint64_t match_bits;
    uint64_t header_data;
    uint32_t portal;
    uint32_t offset;           /* in the entry; for a transfer, its remote offset */
    uint32_t length;           /* bytes moved; in an ACK, what the target took */
    uint32_t requested_length; /* before truncation */
    /* These describe the message that arrived. They are zeros if none did. */
    struct efalnet_nid initiator; /* the primary NID of the source's node: reply to this */
    struct efalnet_nid source;
    struct efalnet_nid sender; /* the last hop */
    struct efalnet_nid target; /* our interface; if nothing arrived, the transfer's target */
    uint32_t pid;              /* of the source */
    uint32_t reserved[7];
    /* With EFALNET_LARGE, in place of offset and length. A transfer reports its total so far. */
    uint64_t large_offset;
    uint64_t large_length;
};

/*
 * Connections and errors
 */

/* A NULL path means $EFALNET_SOCKET, or else EFALNET_DEFAULT_SOCKET. Failure leaves *net NULL. */
int efalnet_open(const char *socket_path, struct efalnet **net);

/*
 * When the daemon restarts, the handle connects again and restores its regions, entries, inboxes
 * and offers. Transfers in flight end with -ECONNABORTED, and new ones wait for the daemon.
 */
#define EFALNET_RECONNECT 0x1U

/* efalnet_open(), with flags. */
int efalnet_connect(const char *socket_path, uint32_t flags, struct efalnet **net);

/* Aborts all operations, and frees every region, inbox and offer. NULL is allowed. */
void efalnet_close(struct efalnet *net);

/*
 * Returns one line on why this thread's last call failed, and what to do. Like errno, any later
 * call may replace it, except efalnet_close(), efalnet_inbox_close() and efalnet_offer_close().
 */
const char *efalnet_error(void);

/* Describes an event's status and its likely cause. Other values get strerror()'s text. */
const char *efalnet_status_text(int status);

/* The library's release, such as "0.2.0". */
const char *efalnet_version(void);

/*
 * NIDs
 */

#define EFALNET_NID_TEXT_SIZE 64

/* Reads a NID as lnetctl prints it. "*" gives zeros, which mean any. */
int efalnet_nid_parse(const char *text, struct efalnet_nid *nid);

/* Returns `text`, which has room for EFALNET_NID_TEXT_SIZE bytes. Zeros give LNet's "<?>". */
char *efalnet_nid_format(const struct efalnet_nid *nid, char *text);

/*
 * Simple calls. They block, and copy to and from ordinary memory. Events of queued operations that
 * arrive meanwhile are kept for efalnet_wait(). A negative timeout_ms waits for ever.
 * A PUT whose `length`, or a GET whose `size`, exceeds EFALNET_MTU fails with -EMSGSIZE.
 */

/* Sends one message, and waits for the acknowledgement. Returns how much the target took. */
ssize_t efalnet_put(struct efalnet *net, const struct efalnet_nid *target, uint32_t portal,
                    uint64_t match_bits, const void *data, size_t length);

/* Reads up to `size` bytes, from `offset` in what the target offers. Returns how many. */
ssize_t efalnet_get(struct efalnet *net, const struct efalnet_nid *target, uint32_t portal,
                    uint64_t match_bits, uint32_t offset, void *data, size_t size);

/* Sets the timeout of efalnet_put() and efalnet_get(). See efalnet_transfer; the default is 0. */
void efalnet_set_timeout(struct efalnet *net, uint32_t timeout_ms);

/* Opens an inbox, which queues the PUTs whose bits equal match_bits outside ignore_bits. */
int efalnet_inbox_open(struct efalnet *net, uint32_t portal, uint64_t match_bits,
                       uint64_t ignore_bits, struct efalnet_inbox **inbox);

/*
 * Copies the oldest PUT to `data` and returns its length. `event`, unless NULL, gets its sender and
 * header. Fails with -ETIMEDOUT or -EINTR. -EMSGSIZE means that `size` is too small: `event` is
 * filled and the message stays queued. -ENOBUFS means that too many events await efalnet_wait().
 */
ssize_t efalnet_receive(struct efalnet_inbox *inbox, void *data, size_t size,
                        struct efalnet_event *event, int timeout_ms);

/* Discards what has not been received. NULL is allowed. */
void efalnet_inbox_close(struct efalnet_inbox *inbox);

/* Opens an offer, which answers GETs from a copy of `data`, at the offset that each GET names. */
int efalnet_offer_open(struct efalnet *net, uint32_t portal, uint64_t match_bits, const void *data,
                       size_t length, struct efalnet_offer **offer);

/*
 * Opens an offer of a regular file of any size. One of over 16 MiB is read as GETs arrive, while
 * the program waits in the library. If it changes, efalnet_offer_wait() fails with -ESTALE.
 */
int efalnet_offer_file(struct efalnet *net, uint32_t portal, uint64_t match_bits, int fd,
                       struct efalnet_offer **offer);

/* Waits for a GET. Returns how many were answered since the last call, -ETIMEDOUT or -EINTR. */
ssize_t efalnet_offer_wait(struct efalnet_offer *offer, int timeout_ms);

/* NULL is allowed. */
void efalnet_offer_close(struct efalnet_offer *offer);

#define EFALNET_WHOLE UINT64_MAX /* as a length: up to the end, wherever that is */

/* Runs ten times a second, and may not use the handle. Any result but 0 cancels the transfer. */
typedef int efalnet_progress(void *context, uint64_t done, uint64_t total);

/*
 * Writes up to get->length bytes, from get->large_offset in what the target offers, to `fd`.
 * Returns how many. `get` has no region. `progress` may be NULL.
 */
int64_t efalnet_get_file(struct efalnet *net, const struct efalnet_transfer *get, int fd,
                         efalnet_progress *progress, void *context);

/*
 * RPC. A service is a portal and a number. The daemon gives each call its own reply address.
 */

/* A request that efalnet_serve() has returned. Keep it until you reply, in any order. */
struct efalnet_request {
    struct efalnet_nid caller;
    uint32_t reserved[3];
    uint64_t reply_bits;
    uint64_t deadline; /* in nanoseconds of CLOCK_MONOTONIC, or UINT64_MAX for none */
};

/* Sends a request once, and returns the reply's length, the server's status or -ETIMEDOUT. */
ssize_t efalnet_call(struct efalnet *net, const struct efalnet_nid *server, uint32_t portal,
                     uint32_t service, const void *request, size_t length, void *reply, size_t size,
                     int timeout_ms);

/* Opens an inbox for efalnet_serve(). */
int efalnet_service_open(struct efalnet *net, uint32_t portal, uint32_t service,
                         struct efalnet_inbox **inbox);

/* Like efalnet_receive(), but skips expired requests, and fails the calls that exceed `size`. */
ssize_t efalnet_serve(struct efalnet_inbox *inbox, void *data, size_t size,
                      struct efalnet_request *request, int timeout_ms);

/* Sends a copy of `data`, and does not wait. A negative errno as `status` fails the call. */
int efalnet_reply(struct efalnet *net, const struct efalnet_request *request, int status,
                  const void *data, size_t length);

/*
 * Regions
 */

/* Takes the memory from the host's pool of huge pages, or fails with -ENOMEM. */
#define EFALNET_REGION_HUGE_PAGES 0x10000U

/*
 * Zeroed memory, of 1 to EFALNET_REGION_MAX bytes. To send from it, give
 * EFALNET_REGION_PRIVATE_SOURCE, or EFALNET_REGION_SOURCE to save a copy if its peers may read all
 * of it. To receive into it, give EFALNET_REGION_SINK.
 */
int efalnet_region_create(struct efalnet *net, size_t size, uint32_t flags,
                          struct efalnet_region **region);

/*
 * The first `size` bytes of a memfd, which is sealed against shrinking. Any number of handles may
 * import one. `data` is the program's own mapping of it, or NULL to have one made.
 */
int efalnet_region_import(struct efalnet *net, int memfd, void *data, size_t size, uint32_t flags,
                          struct efalnet_region **region);

/* The same for a dma-buf, whose data is NULL. `gpu` is a PCI address, or NULL for any device. */
int efalnet_region_import_dmabuf(struct efalnet *net, int dmabuf, const char *gpu, size_t size,
                                 uint32_t flags, struct efalnet_region **region);

void *efalnet_region_data(const struct efalnet_region *region);
size_t efalnet_region_size(const struct efalnet_region *region);

/* Fails with -EBUSY while an operation or entry uses the region. NULL is allowed. */
int efalnet_region_destroy(struct efalnet_region *region);

/*
 * Queued operations. These calls never block, and copy their struct. One that returns an id ends
 * in exactly one event with EFALNET_FINAL, also if the daemon dies. One that fails has no event.
 */

efalnet_id efalnet_queue_put(struct efalnet *net, const struct efalnet_transfer *transfer);
efalnet_id efalnet_queue_get(struct efalnet *net, const struct efalnet_transfer *transfer);
efalnet_id efalnet_queue_attach(struct efalnet *net, const struct efalnet_entry *entry);

/*
 * A call to the service request->match_bits. The reply goes to `reply_offset` in the request's
 * region, and has up to `reply_size` bytes. The final event is EFALNET_EVENT_REPLY.
 */
efalnet_id efalnet_queue_call(struct efalnet *net, const struct efalnet_transfer *request,
                              uint64_t reply_offset, uint32_t reply_size);

/* Its event means that the daemon has taken all earlier commands, and attached their entries. */
efalnet_id efalnet_queue_sync(struct efalnet *net, uint64_t user_data);

/*
 * Cancels a transfer or removes an entry. Its final event still follows. Fails with -ENOENT if it
 * has already ended.
 */
int efalnet_queue_unlink(struct efalnet *net, efalnet_id id);

/* Passes queued commands to the daemon. If the ring is full, efalnet_wait() passes the rest. */
int efalnet_submit(struct efalnet *net);

/*
 * Submits, then returns up to `count` events: at least one, or 0 once timeout_ms has passed. Fails
 * with -EINTR, or with -ESHUTDOWN when the daemon is gone and every final event has been returned.
 */
int efalnet_wait(struct efalnet *net, struct efalnet_event *events, unsigned count, int timeout_ms);

/*
 * A descriptor that is readable whenever efalnet_wait() has work, and sometimes when it has none.
 * With EPOLLET, call efalnet_wait(..., 0) until it returns 0. Do not read it or close it.
 */
int efalnet_fd(struct efalnet *net);

/*
 * Requests. They block until the daemon has answered.
 */

/* Waits until the daemon has taken all that is queued. */
int efalnet_sync(struct efalnet *net);

/* On a lazy portal, a PUT that matches nothing waits for an entry, and is not dropped at once. */
int efalnet_set_lazy(struct efalnet *net, uint32_t portal, int lazy);

/* Sends a JSON object, such as {"command": "net show"}. *reply is JSON to free(), or NULL. */
int efalnet_control(struct efalnet *net, const char *request, char **reply);

#ifdef __cplusplus
}
#endif

#endif
