/*
 * The records that a client and efalnetd exchange, on the socket and in the shared rings.
 * docs/reference/protocol.md is the reference. C programs need only <efalnet.h>.
 *
 * Integers are in the host's order. Reserved fields, unknown flags and the fields that a record's
 * type does not use must be zero.
 */
#ifndef EFALNET_PROTOCOL_H
#define EFALNET_PROTOCOL_H

#include <stdint.h>

#define EFALNET_PROTOCOL_VERSION 1U
#define EFALNET_DEFAULT_SOCKET "/run/efalnetd/efalnetd.sock"

#define EFALNET_MTU (1U << 20)         /* the longest PUT or GET */
#define EFALNET_PORTALS 64U            /* portal 0 is LNet's own, and takes no entries */
#define EFALNET_PACKET_MAX 32768U      /* the longest packet on the socket, in either direction */
#define EFALNET_SLOTS (1U << 18)       /* a client's operations and entries together */
#define EFALNET_REGIONS 1024U          /* a client's regions */
#define EFALNET_CONTROL_MAX (1U << 24) /* an administrator's control request */

#define EFALNET_REPLY_PORTAL 20U /* of reply addresses, for all users; Lustre has no use for it */

#define EFALNET_REGION_MAX (UINT64_C(1) << 40) /* the bytes of a region */

/* A NID in LNet's general form. Where one is optional, all zeros means any. */
struct efalnet_nid {
    uint8_t bytes[20];
};

/* The first two bytes of every record. */
enum efalnet_record_type {
    /* struct efalnet_wire_event, from the daemon. The first six are LNet's event kinds. */
    EFALNET_EVENT_GET = 1,    /* a peer has read from an entry */
    EFALNET_EVENT_PUT = 2,    /* a peer has written to an entry */
    EFALNET_EVENT_REPLY = 3,  /* the final event of a GET */
    EFALNET_EVENT_ACK = 4,    /* the final event of a PUT with EFALNET_ACK */
    EFALNET_EVENT_SEND = 5,   /* final for any other PUT; see also EFALNET_SEND_EVENT */
    EFALNET_EVENT_UNLINK = 6, /* final for an entry that was unlinked while idle, or refused */
    EFALNET_EVENT_SYNC = 7,   /* the final event of a SYNC */
    EFALNET_EVENT_DEMAND = 8, /* a GET of an entry with EFALNET_ON_DEMAND awaits its ANSWER */

    /* struct efalnet_wire_command, from the client. */
    EFALNET_COMMAND_PUT = 0x100,
    EFALNET_COMMAND_GET = 0x101,
    EFALNET_COMMAND_ATTACH = 0x102,
    EFALNET_COMMAND_UNLINK = 0x103, /* cancels or removes the slot's user; has no event itself */
    EFALNET_COMMAND_SYNC = 0x104,   /* ends once all earlier commands have been taken */
    EFALNET_COMMAND_ANSWER = 0x105, /* gives a DEMAND its data; takes no slot */

    /* struct efalnet_wire_request, from the client, alone in a packet. Each gets a RESULT. */
    EFALNET_REQUEST_HELLO = 0x200,         /* number: the protocol version. The first packet. */
    EFALNET_REQUEST_REGION_ADD = 0x201,    /* number: the region; flags; size; a memfd */
    EFALNET_REQUEST_REGION_REMOVE = 0x202, /* number: the region */
    EFALNET_REQUEST_RINGS = 0x203,         /* flags; a memfd that holds struct efalnet_wire_rings */
    EFALNET_REQUEST_LAZY = 0x204,          /* number: the portal; flags */
    EFALNET_REQUEST_CONTROL = 0x205,       /* a JSON object follows */

    /* struct efalnet_wire_notice, alone in a packet. */
    EFALNET_NOTICE_RESULT = 0x300,  /* text follows: the cause of a failure, or CONTROL's JSON */
    EFALNET_NOTICE_WAKE = 0x301,    /* either way: look at the rings */
    EFALNET_NOTICE_GOODBYE = 0x302, /* the daemon closes the connection; the cause follows */
    EFALNET_NOTICE_PAUSE = 0x303,   /* from the client: stop matching its entries */
    EFALNET_NOTICE_RESUME = 0x304,  /* from the client: match them again */
};

/* Flags of PUT and GET. */
#define EFALNET_ACK 0x0001U        /* PUT: end when the target has acknowledged it */
#define EFALNET_SEND_EVENT 0x0002U /* before the ACK or REPLY, report that the request has left */
#define EFALNET_EXACT_NID 0x0004U  /* send to this NID, even if the peer has others */

/* Flags of ATTACH. */
#define EFALNET_ALLOW_PUT 0x0001U
#define EFALNET_ALLOW_GET 0x0002U
#define EFALNET_MANAGE_REMOTE 0x0004U /* use the sender's offset, not the next free one */
#define EFALNET_AUTO_UNLINK 0x0008U   /* unlink when the threshold or the space is used up */
#define EFALNET_TRUNCATE 0x0010U      /* truncate a long message, not drop it; also for GET */
#define EFALNET_ACK_DISABLE 0x0020U
#define EFALNET_INSERT_FIRST 0x0040U /* match before the existing entries */
#define EFALNET_ON_DEMAND 0x0080U    /* ask for each GET's data; not through libefalnet */

/*
 * A flag of ATTACH: the daemon picks unique match bits. A flag of the PUT that
 * follows: its header data is those bits. Not through libefalnet, which has efalnet_queue_call().
 */
#define EFALNET_REPLY_ADDRESS 0x0100U

/*
 * A flag of PUT and ATTACH: a final event that only returns the buffer, a successful SEND or an
 * UNLINK, does not wake the client. It waits in the ring, with fewer than EFALNET_NO_WAKE_MAX
 * others.
 */
#define EFALNET_NO_WAKE 0x0200U
#define EFALNET_NO_WAKE_MAX 16U

/* Flags of REGION_ADD: at most one kind of source, a sink, or both. */
#define EFALNET_REGION_SOURCE 0x0001U /* data leaves with no copy, so peers may read all of it */
#define EFALNET_REGION_SINK 0x0002U   /* data arrives in it */
#define EFALNET_REGION_PRIVATE_SOURCE 0x0004U /* a peer can read only what is sent to it */
#define EFALNET_REGION_DMABUF 0x0008U         /* not a memfd; its GPU's PCI address may follow */

/* Flags of RINGS. */
#define EFALNET_RINGS_OVERFLOW 0x0001U /* struct efalnet_wire_overflow follows them */
#define EFALNET_RINGS_STOPPING 0x0002U /* the client wants EFALNET_STOPPING */

/* Flags of events. */
#define EFALNET_FINAL 0x0001U    /* the slot and the buffer are free again */
#define EFALNET_STOPPING 0x0002U /* a final event from after the daemon began to stop */

#define EFALNET_REFUSE 0x0001U  /* flag of ANSWER */
#define EFALNET_LAZY_ON 0x0001U /* flag of LAZY */
#define EFALNET_MORE 0x0001U    /* flag of CONTROL and RESULT: more text follows */

#define EFALNET_NO_TIMEOUT UINT32_MAX /* wait for the ACK or REPLY until it is unlinked */

struct efalnet_wire_command {
    uint16_t type;
    uint16_t flags;
    uint32_t slot;   /* the client's name for this operation or entry, below EFALNET_SLOTS */
    uint32_t region; /* not looked at if length is 0 */
    uint32_t length;
    uint64_t region_offset;
    uint64_t match_bits;
    uint32_t portal;
    uint32_t pid;              /* 0 means 12345 for PUT and GET, and any for ATTACH */
    struct efalnet_nid nid;    /* the target; for ATTACH the sender to match, optional */
    struct efalnet_nid source; /* PUT, GET: the local interface to use, optional */
    uint64_t header_data;      /* PUT; for ANSWER, the DEMAND's */
    uint32_t remote_offset;    /* PUT, GET */
    uint32_t timeout_ms;       /* PUT, GET; 0 is the daemon's transaction_timeout */
    uint64_t ignore_bits;      /* ATTACH */
    uint32_t threshold;        /* ATTACH: how many messages it takes, below 2^31; 0 is no limit */
    uint32_t max_size;         /* ATTACH: bytes per message; 0 is all that is left */
    uint8_t reserved[16];
};

struct efalnet_wire_event {
    uint16_t type;
    uint16_t flags;
    uint32_t slot;
    int32_t status; /* 0 or a negative errno */
    uint16_t portal;
    uint16_t reserved;
    uint64_t match_bits;
    uint64_t header_data;
    uint32_t offset;           /* in the entry; for an operation, its remote offset */
    uint32_t length;           /* bytes moved; in an ACK, what the target took */
    uint32_t requested_length; /* before truncation */
    uint32_t pid;              /* of the source */
    /* These describe the message that arrived. They are zeros if none did. */
    struct efalnet_nid initiator; /* the primary NID of the source's node */
    struct efalnet_nid source;
    struct efalnet_nid sender; /* the last hop */
    struct efalnet_nid target; /* our interface; if nothing arrived, the operation's target */
};

struct efalnet_wire_request {
    uint16_t type;
    uint16_t flags;
    uint32_t number;
    uint64_t size;
};

struct efalnet_wire_notice {
    uint16_t type;
    uint16_t flags;
    int32_t status; /* 0 or a negative errno */
};

#define EFALNET_RING_RECORDS 1024U

/* A word that is read and written atomically, on a cache line of its own. */
struct efalnet_wire_word {
    uint32_t value;
    uint32_t cpu; /* in `produced`: 1 + the producer's CPU, or 0. A hint for whether to yield. */
    uint8_t padding[120];
};

/*
 * Record n is at n % EFALNET_RING_RECORDS, and the counts wrap. A side that is about to sleep sets
 * its flag, then looks at the ring again. The other side moves its count, then clears the flag if
 * it is set, and sends WAKE. Those steps must be sequentially consistent.
 */
struct efalnet_wire_ring {
    struct efalnet_wire_word produced;
    struct efalnet_wire_word consumed;
    struct efalnet_wire_word consumer_sleeps; /* until there is a record */
    struct efalnet_wire_word producer_sleeps; /* until there is room */
};

struct efalnet_wire_rings {
    struct efalnet_wire_ring command_ring;
    struct efalnet_wire_ring event_ring;
    struct efalnet_wire_command commands[EFALNET_RING_RECORDS];
    struct efalnet_wire_event events[EFALNET_RING_RECORDS];
};

#define EFALNET_OVERFLOW_RECORDS 65536U

/*
 * Copies of the events that wait for room in the ring. A client reads them only after the
 * connection has ended and the ring is empty. Event n is at n % EFALNET_OVERFLOW_RECORDS.
 */
struct efalnet_wire_overflow {
    struct efalnet_wire_word in_use;   /* 0 if no event waits, and `produced` is then stale */
    struct efalnet_wire_word produced; /* continues the event ring's count */
    struct efalnet_wire_event events[EFALNET_OVERFLOW_RECORDS];
};

#endif
