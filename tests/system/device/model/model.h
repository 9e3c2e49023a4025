/*
 * A model of EFA's kernel driver and hardware, for the unmodified libibverbs and libefa to run on.
 * The software device does the work, so this only translates commands and rings. The settings are
 * in docs/dev/testing.md.
 */
#pragma once

#include "rdma/soft/model.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/types.h>
#include <urcu/list.h>

#define MODEL_DEVICES_MAX 8
#define MODEL_MAJOR 231
#define MODEL_FIRST_MINOR 192

/* Set in local keys alone, so that taking one kind for the other fails. */
#define MODEL_LOCAL_KEY UINT32_C(0x800000)

/* Sends and receives complete in rings of their own. */
enum model_side {
    MODEL_SEND,
    MODEL_RECEIVE,
    MODEL_SIDES
};

enum model_kind {
    MODEL_PD,
    MODEL_KEY,
    MODEL_ADDRESS,
    MODEL_CQ,
    MODEL_QP,
    MODEL_KINDS
};

struct model_device {
    const char *name;
    const char *pci;
    struct in_addr address;
    int numa_node;
    int cpu; /* the one that its node has, or -1 */
    bool is_foreign;
    bool is_forbidden;
    /* Each of these names a file, or is NULL. The device misbehaves while that file exists. */
    const char *dead;        /* it fails to allocate a PD, as with a closed admin queue */
    const char *slow_rkeys;  /* registering an rkey blocks */
    const char *stuck_rkeys; /* deregistering an rkey fails until the QPs have gone */
    uint32_t capabilities;
    uint32_t vectors_used; /* a bit for each completion vector that a CQ has had */
    uint32_t depth;
    uint32_t limits[MODEL_KINDS];
    uint32_t counts[MODEL_KINDS];

    /* The hardware, which runs while the device has a PD. */
    struct soft_device *soft;
    pthread_t thread;
    int epoll_fd;
    int wake_fd;
    pthread_mutex_t lock; /* for the rest, and the queues */
    struct cds_list_head qps;
    bool stopping;
};

/* host.c: the settings, and sysfs. */
struct model_host {
    const char *sysfs;
    size_t device_count;
    struct model_device devices[MODEL_DEVICES_MAX];
};

/* The first call reads the environment and writes the tree. */
struct model_host *model_host(void);
rlim_t model_memlock_limit(void);

/* For a mistake in the settings, or something that no program should do to a device. */
_Noreturn void model_abort(const char *format, ...) PRINTF_LIKE(1);

/* driver.c: the character devices. */
int model_driver_open(struct model_device *device);
void model_driver_close(int fd);

/* NULL for any other descriptor. */
struct model_device *model_driver_device(int fd);

/* Returns 0 or a negative errno. */
int model_driver_command(int fd, const void *command);

/* Lets `count` more commands pass, and refuses the next. Those that destroy always pass. */
void model_driver_refuse_after(int count);

/* memory.c: what the library maps. An offset in the one file behind every device is its key. */
#define MODEL_DOORBELLS_KEY 0

struct model_ring {
    void *entries;
    uint64_t key;
    size_t size;
};

struct model_doorbells;

int model_memory_fd(void);
struct model_ring model_ring_create(size_t size);
void model_ring_destroy(struct model_ring *ring);

/* `queue` is the library's own record of the QP or CQ. Ringing makes `wake_fd` readable. */
struct model_doorbells *model_doorbells_create(void *queue, int wake_fd);
void model_doorbells_destroy(struct model_doorbells *doorbells);
uint32_t model_doorbell_offset(const struct model_doorbells *doorbells, enum model_side side);

/* The value as of the library's last unlock of the queue, and the value now. */
uint32_t model_doorbell_rung(struct model_doorbells *doorbells, enum model_side side);
uint32_t model_doorbell_peek(const struct model_doorbells *doorbells, enum model_side side);

/* Orders the device's accesses so far before whatever follows the library's next unlock. */
void model_doorbells_publish(struct model_doorbells *doorbells);
void model_doorbells_notice(const volatile void *lock);

/* hardware.c: the thread that serves the rings. */
struct model_cq {
    struct model_ring ring;
    struct model_doorbells *doorbells;
    uint32_t depth; /* of each side */
    uint32_t written[MODEL_SIDES];
    uint64_t user_handle;
    int channel_fd; /* or -1 */
    uint32_t events;
    bool armed;
    uint16_t armed_at;
};

struct model_work_queue {
    struct model_ring ring;
    struct model_cq *cq;
    uint32_t depth;
    uint32_t fetched;
};

struct model_qp {
    struct cds_list_head node;
    struct soft_qp *soft;
    struct model_doorbells *doorbells;
    struct model_work_queue queues[MODEL_SIDES];
    uint8_t state;
};

int model_hardware_start(struct model_device *device);
void model_hardware_stop(struct model_device *device);
int model_hardware_add(struct model_device *device, struct model_qp *qp);
void model_hardware_remove(struct model_device *device, struct model_qp *qp);
void model_hardware_set_qkey(struct model_device *device, struct model_qp *qp, uint32_t qkey);
void model_hardware_set_retries(struct model_device *device, struct model_qp *qp, uint8_t retries);
