/*
 * The network between the mock EFA devices. device.c takes their WRs, and fabric.c carries them.
 * An adapter is a host's hardware; a device is one opening of it.
 */
#pragma once

#include "lib/mock_efa.h"

#define HOSTS_MAX 4U
#define RAILS_MAX 2U
#define ADAPTERS_MAX (HOSTS_MAX * RAILS_MAX)
#define DEVICES_MAX 128U /* in one run */

/* How the fabric behaves. A rate is one in so many, and 0 is never. */
struct conditions {
    nanos latency;
    nanos longest_delay;
    unsigned delay_rate;
    nanos send_completion_hold; /* of a data QP */
    nanos read_completion_hold;
    nanos patience; /* with a silent peer */
    unsigned work_failure_rate;
    unsigned post_failure_rate;
    unsigned bounce_rate;
    unsigned mr_failure_rate;
    unsigned wrong_qkey_outcome; /* 0 to 2, since no source says what the device does */
    bool lacks_channels;
    uint32_t send_depth;
    uint32_t receive_depth;
    unsigned qp_limit;
    unsigned ah_limit;
};

struct adapter {
    char name[4];          /* a0 is the first of host a */
    struct device *device; /* NULL while no process has it open */
    uint16_t first_qp_number;
    nanos cut_until[ADAPTERS_MAX]; /* what it sends there is lost */
    nanos busy_until;              /* it has no receives */
    nanos no_mrs_until;            /* other processes have all its MRs */
    nanos no_ahs_until;            /* or all its AHs */
    nanos stalled_until;           /* one of its node's threads is */
    bool forwards;                 /* its node is a router */
    bool fakes_failures; /* its node has a fault rule that the fabric does not see strike */
};

struct ah {
    bool exists;
    unsigned generation;
};

struct device {
    struct mock_device mock;
    unsigned id;
    unsigned idle_mrs; /* that it had once its NI was open */
    struct adapter *adapter;
    bool closes_abruptly;        /* without the answers that it owes */
    bool gone;                   /* closed, failed, or its process has died */
    unsigned setbacks;           /* grows with whatever can keep it from posting */
    struct cds_list_head posted; /* work whose completion has not been polled */
    struct ah ahs[ADAPTERS_MAX];
};

/* One bounce is one setback. This many can last as long as a transfer's time-out. */
#define LONG_SETBACK 10U

/* A SEND or a READ. Its sender, its receiver and the agenda each hold a reference. */
struct work {
    unsigned references;
    unsigned ah_generation;
    struct device *from;
    struct mock_qp *queue; /* NULL once the sender has no more to do with it */
    struct adapter *to;
    struct mock_wr wr;
    nanos posted_at;
    nanos cancelled_at;
    unsigned bounces;
    uint32_t status;
    struct cds_list_head node;
    struct request *asks; /* these two are for rules.c */
    struct request *answers;
    uint32_t length;
    bool from_manager;
    uint8_t frame[MOCK_SEND_SIZE];
};

struct fabric {
    struct conditions conditions;
    struct adapter adapters[ADAPTERS_MAX];
    struct device devices[DEVICES_MAX];
    unsigned device_count;
    unsigned work_count;
    unsigned mrs_refused;
    unsigned reads_held; /* that have moved their bytes, and whose completion is yet to come */
};

extern struct fabric fabric;

static inline unsigned adapter_index(const struct adapter *adapter)
{
    return (unsigned)(adapter - fabric.adapters);
}

/* fabric.c */

void fabric_begin(const struct conditions *conditions);

/* Ends every cut, shortage and failure. Delays and reordering stay. */
void fabric_heal(void);

nanos fabric_draw_latency(void);
bool fabric_is_cut(const struct adapter *from, const struct adapter *to);

struct work *work_create(void);
void work_release(struct work *work);

void work_launch(struct work *work);

/* device.c */

/* The device does nothing from now on. Its owner hears of that only if it is `reported`. */
void device_fail(struct device *device, bool reported);

/* Whether a READ that the device has could still write there. */
bool device_may_write(const struct device *device, const uint8_t *memory, size_t length);

unsigned device_mr_count(const struct device *device);
