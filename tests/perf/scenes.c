/* What is measured. The scripts `count` and `sharing` run this under valgrind, a scene at a time.
 */
#include "fabric.h"
#include "lib/verify.h"
#include "lnd/o2ib/o2ib.h"
#include "load.h"
#include "rdma/soft/rc/internal.h"

#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#define BATCH 32U
#define MESSAGES 256U /* in a measurement, at least */
#define BY_READ 9000U /* too long for a frame, and far quicker to trace than a MiB */
#define FEW 10U
#define MANY_ENTRIES 100000U
#define MANY_CLIENTS 256U
#define MANY_PEERS 10000U
#define COMPETING_STEPS 640U
#define PEERS_AT_ONCE 100U
#define CONNECTIONS 32U

static const char *const end_names[] = {"initiator", "target", "router"};

static const struct load small_put = {.type = EFALNET_COMMAND_PUT,
                                      .size = 64,
                                      .batch = BATCH,
                                      .clients = 1,
                                      .first_peer = 1,
                                      .peers = 1,
                                      .entries = 1};

static struct load load_of(uint16_t type, uint16_t flags, uint32_t size, uint32_t batch)
{
    struct load load = small_put;

    load.type = type;
    load.flags = flags;
    load.size = size;
    load.batch = batch;
    return load;
}

/* With a stride, each batch goes to that many peers further on. */
static void count_end(const char *row, enum end end, struct load *load, uint32_t stride)
{
    uint32_t messages = 0;
    char label[128];

    rig_count(end);
    for (; messages < MESSAGES; messages += load->clients * load->batch) {
        load_run(load);
        load->first_peer += stride;
    }
    rig_count(NODES);
    snprintf(label, sizeof label, "%s|%s|%u", row, end_names[end], messages);
    CALLGRIND_DUMP_STATS_AT(label);
}

/* Idle clients and queues are parked first, and what happens only once is left behind. */
static void measure(const char *row, struct load load)
{
    rig_rest(MILLISECOND);
    load_run(&load);
    for (uint32_t sent = 0; sent < MESSAGES; sent += load.clients * load.batch)
        load_run(&load);
    CALLGRIND_START_INSTRUMENTATION;
    if (rig_nodes[ROUTER].node) {
        count_end(row, ROUTER, &load, 0);
        return;
    }
    count_end(row, INITIATOR, &load, 0);
    count_end(row, TARGET, &load, 0);
}

static void scene_messages(void)
{
    const struct load bulk_put = load_of(EFALNET_COMMAND_PUT, 0, EFALNET_MTU, BATCH);
    const struct load bulk_get = load_of(EFALNET_COMMAND_GET, 0, EFALNET_MTU, BATCH);

    load_verify(small_put);
    load_verify(bulk_put);
    load_verify(bulk_get);
    measure("64 B PUT", small_put);
    measure("64 B PUT, alone", load_of(EFALNET_COMMAND_PUT, 0, 64, 1));
    measure("64 B PUT with ACK", load_of(EFALNET_COMMAND_PUT, EFALNET_ACK, 64, BATCH));
    fabric_seal_bulk();
    measure("1 MiB PUT", bulk_put);
    measure("1 MiB PUT, alone", load_of(EFALNET_COMMAND_PUT, 0, EFALNET_MTU, 1));
    measure("1 MiB GET", bulk_get);
    measure("1 MiB GET, alone", load_of(EFALNET_COMMAND_GET, 0, EFALNET_MTU, 1));
}

static void scene_router(void)
{
    load_verify(small_put);
    measure("64 B PUT, forwarded", small_put);
}

static void scene_entries(void)
{
    struct load load = small_put;

    load_set_entries(load.entries = FEW);
    measure("10 entries", load);
    CALLGRIND_STOP_INSTRUMENTATION;
    load_set_entries(load.entries = MANY_ENTRIES);
    measure("100,000 entries", load);
}

/* They have 64 times as many messages out as their one peer has credits. */
static void compete(void)
{
    struct load load = small_put;
    uint32_t ended[MANY_CLIENTS];
    uint32_t least = UINT32_MAX;
    uint32_t most = 0;

    load.clients = MANY_CLIENTS;
    load_compete(&load, COMPETING_STEPS, ended);
    for (uint32_t i = 0; i < MANY_CLIENTS; i++) {
        least = MIN(least, ended[i]);
        most = MAX(most, ended[i]);
    }
    printf("shares|%u|%u\n", least, most);
}

static void scene_clients(void)
{
    struct load load = load_of(EFALNET_COMMAND_PUT, 0, 64, 4);

    load.peers = FEW; /* so that no message waits for a credit */
    load_set_clients(load.clients = FEW);
    measure("10 clients", load);
    CALLGRIND_STOP_INSTRUMENTATION;
    load_set_clients(MANY_CLIENTS);
    measure("256 clients, 10 active", load);
    load.clients = MANY_CLIENTS;
    measure("256 clients, all active", load);
    CALLGRIND_STOP_INSTRUMENTATION;
    compete();
}

/* Of both nodes. Pools are not in it, but hold nothing for a peer that is idle. */
static size_t heap_in_use(void)
{
    rig_rest(SECOND);
    rcu_wait_for_callbacks();
    struct mallinfo2 heap = mallinfo2();

    return heap.uordblks + heap.hblkhd;
}

/* Each is discovered, and has a connection in each direction. */
static void connect_peers(uint32_t first, uint32_t last)
{
    struct load load = small_put;

    for (load.first_peer = first; load.first_peer <= last; load.first_peer += load.peers) {
        load.batch = load.peers = MIN(PEERS_AT_ONCE, last + 1 - load.first_peer);
        load_run(&load);
        rig_rest(MILLISECOND);
    }
}

static void scene_peers(void)
{
    struct load load = small_put;
    struct load evicted = load_of(EFALNET_COMMAND_PUT, 0, 64, 1);

    load.peers = FEW;
    measure("10 peers", load);
    CALLGRIND_STOP_INSTRUMENTATION;
    size_t before = heap_in_use();

    connect_peers(FEW + 1, MANY_PEERS);
    printf("bytes for a peer|%zu\n", (heap_in_use() - before) / ENDS / (MANY_PEERS - FEW));
    measure("10,000 peers, 10 active", load);
    evicted.first_peer = FEW + 1;
    count_end("an evicted peer, alone", INITIATOR, &evicted, 1);
    count_end("an evicted peer, alone", TARGET, &evicted, 1);
}

static size_t mapped_bytes;

FAKE(mmap64);

void *fake_mmap64(void *address, size_t length, int protection, int flags, int file, off_t offset)
{
    mapped_bytes += length;
    return real_mmap64(address, length, protection, flags, file, offset);
}

/* The software device's queues stand in for those of a real one. Its socket does not count. */
static void measure_idle_connections(void)
{
    struct lnet_ni *ni = rig_nodes[INITIATOR].ni;
    struct lnet_tunables tunables = ni->tunables;
    size_t before = heap_in_use() + mapped_bytes;

    tunables.lnd[O2IB_CONNS_PER_PEER] = CONNECTIONS;
    lnet_ni_tune(ni, &tunables);
    lnet_ni_disconnect(ni, NULL);
    load_run(&small_put);
    for (unsigned i = 0; i < 10 * CONNECTIONS; i++)
        rig_rest(MILLISECOND);
    printf("bytes for an o2ib connection|%zu\n",
           (heap_in_use() + mapped_bytes - before) / ENDS / CONNECTIONS -
               sizeof(struct soft_rc_socket));
    VERIFY(lnet_ni_disconnect(ni, NULL) == CONNECTIONS, "not all connections were made");
}

static void scene_o2ib(void)
{
    load_verify(small_put);
    measure("64 B PUT on o2ib", small_put);
    measure("64 B PUT on o2ib, alone", load_of(EFALNET_COMMAND_PUT, 0, 64, 1));
    measure("9,000 B PUT on o2ib", load_of(EFALNET_COMMAND_PUT, 0, BY_READ, 8));
    CALLGRIND_STOP_INSTRUMENTATION;
    measure_idle_connections();
}

/* The first object is the program. */
static int print_thread_locals(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (unsigned i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type == PT_TLS)
            printf("tls %p %zx\n", object->dlpi_tls_data, (size_t)object->dlpi_phdr[i].p_memsz);
    }
    return 1;
}

static void print_landmarks(void)
{
    pthread_attr_t attributes;
    void *stack;
    size_t size;

    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &stack, &size);
    printf("stack %p %zx\n", stack, size);
    dl_iterate_phdr(print_thread_locals, NULL);
    printf("marks %p %zx\n", (void *)rig_marks, sizeof rig_marks[0]);
    printf("program %lx %lx\n", getauxval(AT_PHDR) & -getauxval(AT_PAGESZ), getauxval(AT_PAGESZ));
    fflush(stdout);
}

/* Every other peer is on the same worker, so each of the two clients has two of its own. */
static void send_every_kind(void)
{
    struct load loads[] = {
        load_of(EFALNET_COMMAND_PUT, 0, 64, 4),
        load_of(EFALNET_COMMAND_PUT, EFALNET_ACK, 64, 4),
        load_of(EFALNET_COMMAND_GET, 0, 64, 4),
        load_of(EFALNET_COMMAND_PUT, 0, BY_READ, 4),
        load_of(EFALNET_COMMAND_GET, 0, BY_READ, 4),
    };
    const struct nid one = rig_peer(1);

    for (size_t i = 0; i < ARRAY_LENGTH(loads); i++) {
        loads[i].clients = 2;
        loads[i].peers = 4;
        loads[i].first_peer = 1 + lnet_ni_queue_for(rig_nodes[INITIATOR].ni, &one)->owner->index;
        load_run(&loads[i]);
    }
}

static void scene_workers(void)
{
    load_set_clients(2);
    send_every_kind();
    do /* what discovery has left for after a grace period */
        rcu_wait_for_callbacks();
    while (rig_step());
    send_every_kind();
    print_landmarks();
    send_every_kind();
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
        unsigned workers;
        enum rig_kind kind;
    } scenes[] = {
        {"messages", scene_messages, 1, RIG_EFA}, {"entries", scene_entries, 1, RIG_EFA},
        {"clients", scene_clients, 1, RIG_EFA},   {"peers", scene_peers, 1, RIG_EFA},
        {"workers", scene_workers, 2, RIG_EFA},   {"router", scene_router, 1, RIG_ROUTED},
        {"o2ib", scene_o2ib, 1, RIG_O2IB},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(scenes) && argc == 2; i++) {
        if (strcmp(argv[1], scenes[i].name) != 0)
            continue;
        rig_open(scenes[i].workers, scenes[i].kind);
        load_set_clients(1);
        scenes[i].run();
        fflush(stdout);
        _exit(0); /* liburcu's destructor would wait for the nodes to end */
    }
    errx(2, "name a scene: messages, entries, clients, peers, workers, router or o2ib");
}
