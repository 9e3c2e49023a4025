/*
 * The LND descriptor: all that the daemon and its tools know of a transport. What LNet offers an
 * LND is in core/ni.h, core/lnd_peer.h, msg/message.h, msg/lifetime.h and mem/. See
 * docs/dev/adding-an-lnd.md.
 */
#pragma once

#include "lnet/core/lnd_peer.h"
#include "lnet/core/ni.h"
#include "lnet/mem/dmabuf.h"
#include "lnet/msg/message.h"
#include "wire/fault_spec.h"
#include "wire/trace_record.h"

struct json_t;
struct lnd_doctor;

#define LNET_CONNECTION_QPS_SHOWN 8U

/* A connection as `conn show` gives it. The strings are constants. */
struct lnet_connection_info {
    const char *role;
    const char *state;
    const char *type; /* NULL where connections have no types */
    unsigned version;
    uint64_t local_epoch;
    uint64_t peer_epoch;
    bool has_qps;
    uint32_t local_qp;
    uint32_t peer_qp_count;
    uint16_t peer_qps[LNET_CONNECTION_QPS_SHOWN];
    uint32_t queue_depth; /* 0 where connections have no credits of their own */
    uint32_t credits;     /* that are left of those */
    nanos created_at;
    nanos used_at;
    uint32_t in_flight;
    uint32_t queued;
    struct lnet_connection_counters counters;
};

typedef void lnet_connection_visitor(const struct lnet_connection_info *info, void *context);

/* Between paths of equal health and priority, the one whose LND has the higher rank is taken. */
enum lnd_rank {
    LND_RANK_LOW,
    LND_RANK_MEDIUM,
    LND_RANK_HIGH,
    LND_RANKS,
};

/* What a trace needs to know of a frame. */
struct lnd_frame_summary {
    const char *malformed; /* NULL, or how */
    const char *name;
    struct nid peer; /* the any-NID if the frame does not tell */
    bool has_header;
    struct lnet_header header;
    size_t head;           /* how many of its bytes are not payload */
    size_t payload_length; /* that follows those */
};

/* How an LND finds interfaces when the configuration names none. The phrases go into messages. */
struct lnd_finder {
    /* Writes up to `most` names, and returns how many. Only with `nid_names_interface` is
     * `netifs` sure to be given. */
    size_t (*find)(struct netifs *netifs, char (*names)[LND_INTERFACE_SIZE], size_t most);
    const char *takes;  /* follows "the daemon would take" */
    const char *needs;  /* follows "this host has no" */
    const char *advice; /* optional: for a host on which no LND finds anything */
};

/* Members marked optional may be NULL or 0. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there is only one for each LND */
struct lnet_lnd {
    uint8_t net_type;  /* nid.c has its name, which is also the LND's name in keys and values */
    const char *title; /* its name in sentences */

    size_t peer_size;         /* of the LND's struct that begins with a struct lnd_peer */
    bool holds_senders_back;  /* only a few messages can come behind one that waits */
    bool hides_no_match;      /* the sender of a remote payload sees success if nothing takes it */
    bool joins_address_sizes; /* whether a small NID can reach a large one */

    /* Configuration. The checks return NULL, or a constant phrase that says what is wrong. */

    struct lnd_parameter tunables[LND_PARAMETERS_MAX + 1];
    struct lnd_parameter settings[LND_PARAMETERS_MAX + 1];
    const char *const *kernel_tunables; /* optional: accepted with a note; ends in NULL */
    uint32_t peer_credits;              /* optional: the default of that tunable */
    const char *kernel_module; /* optional: whose options in a modprobe file are its tunables */
    unsigned max_nis;          /* optional */
    bool nid_names_interface;  /* a NID's address can stand for its interface's name */
    bool shares_interface;     /* one interface can serve several of its networks */
    const struct lnd_finder *finder; /* optional */

    /* Optional: checks an interface's name, without looking at the host. */
    const char *(*check_name)(const char *name);

    /* Optional: checks its settings against the interfaces. `key` names the setting to blame. */
    const char *(*check_config)(const struct lnd_plan *plan, const uint32_t *settings,
                                const char **key);

    /* Opening, on the control thread. */

    bool divides_workers; /* its NIs divide the workers among them; else each NI has all */

    /*
     * Optional: runs before a configuration's interfaces are opened. `current` is the plan in
     * force if one of this LND's NIs stays open, else NULL. It may correct `settings` to suit that.
     */
    int (*plan)(struct lnd_plan *plan, const struct lnd_plan *current, uint32_t *settings,
                struct error *error);

    /*
     * Makes an NI and calls lnet_ni_add(). -ENODEV means that the interface is not there yet, and
     * -EADDRINUSE that another NI may be in its way.
     */
    int (*open)(struct lnet_node *node, const struct lnet_ni_options *options, struct lnet_ni **ni,
                struct error *error);

    /* Selection. */

    enum lnd_rank rank;
    bool loops_back; /* it carries messages to its own NID, which else go by 0@lo */

    /*
     * Optional, for the one LND whose use in place of a higher rank is a fall-back: the key of the
     * flag among its settings that allows that.
     */
    const char *fallback_key;

    /* Optional: finds a NID on another network at which the node of `nid` can be discovered. */
    bool (*find_host)(const struct lnet_node *node, const struct nid *nid, struct nid *host);

    /* Diagnosis. All of it is optional. */

    const char *silence_cause; /* the likely one, when its paths fail and another LND's work */

    const struct lnd_doctor *doctor; /* see lnd/common/doctor.h */

    /*
     * For an LND that calls lnet_trace_frame(). The bytes may be malformed. Only the first
     * TRACE_CAPTURE_MAX can be read. describe_frame() adds the LND's own fields for efalnetctl.
     */
    uint8_t trace_kind;
    void (*summarize_frame)(const uint8_t *bytes, size_t length, enum lnet_direction direction,
                            struct lnd_frame_summary *summary);
    void (*describe_frame)(const uint8_t *bytes, size_t length, struct json_t *fields);

    /* The steps of `fault point`, from 1. The check's phrase follows the step's name. */
    unsigned last_step;
    const char *(*step_name)(unsigned step);
    const char *(*check_step)(unsigned step, enum lnet_fault_action action);

    /* On the NI queue's worker. */

    /* Optional: prepares an LND peer that is zeroed beyond LNet's part. */
    void (*open_peer)(struct lnd_peer *lnd_peer);

    /*
     * Sends the header and, for a PUT or a REPLY, the buffer. The LND ends it, now or later, with
     * one call of lnet_message_sent(), _undelivered() or _fetched(), and then leaves it alone.
     */
    void (*send)(struct lnd_peer *lnd_peer, struct lnet_message *message);

    /*
     * A message that lnet_accept() told to wait may be received now (0), or is refused. Either way
     * the LND goes on to lnet_message_received().
     */
    void (*resume)(struct lnet_message *message, int status);

    /*
     * For NIs with a `dmabuf_device`: has the device move a copy of `payload` to the message's
     * buffer, and then calls lnet_message_received().
     */
    void (*copy_to_dmabuf)(struct lnet_message *message, const uint8_t *payload);

    /* Optional: a response has not come, so check that the peer is there and has not restarted. */
    void (*probe)(struct lnd_peer *lnd_peer);

    /* Optional: runs once a second. Returns whether the LND still needs this peer's state. */
    bool (*housekeep)(struct lnd_peer *lnd_peer);

    /* Optional: the LND peer is about to be freed, so take it off the worker's lists. */
    void (*leave_peer)(struct lnd_peer *lnd_peer);

    /* Optional: visits each connection, for `conn show`. */
    void (*describe)(struct lnd_peer *lnd_peer, lnet_connection_visitor *visit, void *context);

    /* Optional: the NI has gone down, so fail what has not been sent to this peer. */
    void (*interrupt)(struct lnd_peer *lnd_peer);

    /* Optional: closes the peer's connections, for `conn close`. Returns how many there were. */
    unsigned (*disconnect)(struct lnd_peer *lnd_peer);

    /* Optional: zeroes the counters of the peer's connections. */
    void (*reset_counters)(struct lnd_peer *lnd_peer);

    /* Optional: whether transfers are under way that should end before the NI stops. */
    bool (*is_busy)(struct lnet_ni_queue *queue);

    /* On the registrar's thread. Only an LND that calls lnet_region_register() has these. */

    /* Registers the region for that access. `*registration` is NULL at first; the LND makes it. */
    int (*register_region)(struct lnet_ni *ni, struct lnet_region *region, enum lnet_access access,
                           struct lnet_registration **registration, struct error *error);
    void (*deregister_region)(struct lnet_registration *registration);

    /* On the control thread. */

    /* Optional: releases what the LND's part of an LND peer holds. LNet frees the struct. */
    void (*close_peer)(struct lnd_peer *lnd_peer);

    /*
     * Optional: ends every message that the LND holds, and refuses later ones. It may be called
     * twice, and while the workers run.
     */
    void (*stop)(struct lnet_ni *ni);

    /* Frees the NI and its queues, after lnet_ni_queue_destroy() of each. No reference is left. */
    void (*destroy)(struct lnet_ni *ni);
};
