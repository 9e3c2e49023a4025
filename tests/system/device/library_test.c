/* The verbs layer on the real libibverbs and libefa, with the model linked in beneath them. */
#include "base/rcu.h"
#include "lib/harness.h"
#include "model/model.h"
#include "rdma/provider.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define QKEY 0x1111
#define MIB (UINT32_C(1) << 20)

struct end {
    struct verbs_device *device;
    struct verbs_qp *queue;
    struct verbs_destination peer;
    struct verbs_mr key;
    uint64_t sent;
    uint64_t received;
    uint64_t sum; /* of the first word of each frame received */
    uint32_t last_error;
};

static struct verbs_qp_options options = {.send_depth = 64,
                                          .receive_depth = 64,
                                          .frame_size = 8900,
                                          .qkey = QKEY,
                                          .rnr_retry = VERBS_RETRY_FOR_EVER};
static struct end near;
static struct end far;
static struct error error;
static _Alignas(65536) uint8_t source[MIB];
static _Alignas(65536) uint8_t sink[MIB];

static void plug_in(const char *devices)
{
    setenv("SYSFS_PATH", scratch_path("sys"), 1);
    setenv("EFA_MODEL", devices, 1);
}

static int open_end(struct end *end, const char *name)
{
    int status = verbs_device_open(name, &end->device, &error);

    return status < 0 ? status : verbs_qp_create(end->device, &options, &end->queue, &error);
}

static void open_alone(const char *settings)
{
    plug_in(text_of("address=%s%s", loopback_address(1), settings));
    cr_assert_eq(open_end(&near, "efa_0"), 0, "%s", error.text);
}

static void introduce(struct end *end, const struct end *peer)
{
    end->peer = (struct verbs_destination){NULL, verbs_qp_number(peer->queue), QKEY};
    cr_assert_eq(
        verbs_ah_acquire(end->device, verbs_device_info(peer->device)->gid, &end->peer.ah, &error),
        0);
}

static void open_both(const char *far_name)
{
    plug_in(text_of("address=%s name=efa_1,pci=0000:10:00.0,address=%s", loopback_address(1),
                    loopback_address(2)));
    cr_assert(open_end(&near, "efa_0") == 0 && open_end(&far, far_name) == 0, "%s", error.text);
    introduce(&near, &far);
}

static void close_end(struct end *end)
{
    if (end->queue)
        verbs_qp_destroy(end->queue);
    if (end->key.mr)
        verbs_mr_deregister(end->device, &end->key);
    if (end->peer.ah)
        verbs_ah_release(end->device, end->peer.ah);
    if (end->device)
        verbs_device_close(end->device);
    *end = (struct end){0};
}

static void finish(void)
{
    close_end(&near);
    close_end(&far);
    rcu_thread_end();
}

TestSuite(library, .init = rcu_thread_begin, .fini = finish, .timeout = 120);

static void take_completions(struct end *end)
{
    struct verbs_completion completions[64];
    size_t count = verbs_qp_poll(end->queue, completions, ARRAY_LENGTH(completions));

    for (size_t i = 0; i < count; i++) {
        uint64_t word = 0;

        if (completions[i].length == sizeof word)
            memcpy(&word, completions[i].frame, sizeof word);
        end->sum += word;
        end->received += completions[i].is_receive;
        end->sent += !completions[i].is_receive;
        end->last_error = completions[i].vendor_error;
    }
}

static void send_word(uint64_t word)
{
    memcpy(verbs_qp_next_frame(near.queue), &word, sizeof word);
    verbs_qp_send(near.queue, &near.peer, sizeof word, (struct verbs_wr_context){0});
}

/* Returns the vendor_err of the one request that is outstanding. */
static uint32_t outcome(void)
{
    uint64_t before = near.sent;

    AWAIT((take_completions(&far), take_completions(&near), near.sent > before));
    return near.last_error;
}

static uint32_t read_outcome(uint32_t lkey, uint64_t offset)
{
    const struct verbs_read read = {near.key.base, far.key.base + offset, lkey, far.key.key, MIB};

    verbs_qp_read(near.queue, &near.peer, &read, (struct verbs_wr_context){0});
    return outcome();
}

static int register_key(struct end *end, void *memory, enum verbs_access access)
{
    return verbs_mr_register(end->device, memory, MIB, access, &end->key, &error);
}

static bool is_readable(int fd, int milliseconds)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, milliseconds) == 1;
}

static size_t count_descriptors(void)
{
    glob_t found;
    size_t count;

    cr_assert_eq(glob("/proc/self/fd/*", 0, NULL, &found), 0);
    count = found.gl_pathc;
    globfree(&found);
    return count;
}

Test(library, devices_are_told_by_libefa_and_listed_in_order)
{
    char names[4][VERBS_NAME_MAX];

    plug_in("name=rdmap160s0,pci=0000:a0:00.0 name=rxe0,foreign name=rdmap79s0,pci=0000:4f:00.0");
    cr_assert_eq(verbs_device_list(names, 4), 2);
    cr_assert_str_eq(names[1], "rdmap160s0");
    cr_assert_eq(verbs_device_list(names, 1), 1);
    cr_assert_str_eq(names[0], "rdmap79s0");
    cr_assert_eq(open_end(&near, "rxe0"), -ENODEV);
    ASSERT_CONTAINS(error.text, "has rdmap79s0, rdmap160s0");
    ASSERT_CONTAINS(error.text, "soft:ADDRESS");
}

Test(library, a_device_that_this_user_may_not_open_is_listed_and_says_so)
{
    char names[2][VERBS_NAME_MAX];

    plug_in("name=rxe0,foreign,forbidden name=efa_0,pci=0000:4f:00.0,forbidden");
    cr_assert_eq(verbs_device_list(names, 2), 1);
    cr_assert_str_eq(names[0], "efa_0");
    cr_assert_eq(open_end(&near, "efa_0"), -EACCES);
    ASSERT_CONTAINS(error.text, "/dev/infiniband/uverbs1: Permission denied");
}

Test(library, the_gid_pci_address_and_numa_node_come_from_sysfs)
{
    const struct verbs_device_info *info;
    uint8_t gid[16];

    open_alone(",pci=0000:4f:1b.5,node=1");
    info = verbs_device_info(near.device);
    cr_assert(info->pci_bus == 0x4f && info->pci_devfn == 0x1b * 8 + 5 && info->numa_node == 1);
    cr_assert(info->can_read && !info->software && info->send_size == 8928);
    cr_assert_eq(inet_pton(AF_INET6, text_of("fe80::%s", loopback_address(1)), gid), 1);
    cr_assert_arr_eq(info->gid, gid, sizeof gid);
}

Test(library, queues_are_cut_to_what_the_device_takes)
{
    options.send_depth = options.receive_depth = 32768;
    options.frame_size = 64;
    open_alone(",depth=512");
    cr_assert_eq(verbs_qp_room(near.queue), 512);
}

Test(library, full_queues_lose_nothing_when_rings_and_doorbells_wrap)
{
    const uint64_t total = 70000;
    uint64_t posted = 0;

    options.send_depth = 256;
    options.receive_depth = 1000; /* which libefa rounds up */
    options.frame_size = 64;
    open_both("efa_1");
    while (near.sent < total || far.received < total) {
        while (posted < total && verbs_qp_room(near.queue) > 0)
            send_word(++posted);
        take_completions(&near);
        take_completions(&far);
        sched_yield();
    }
    cr_assert_eq(far.sum, total * (total + 1) / 2);
}

static void check_reads(void)
{
    for (size_t i = 0; i < MIB; i++)
        source[i] = (uint8_t)(i % 251);
    cr_assert_eq(register_key(&near, sink, VERBS_LOCAL_WRITE), 0);
    cr_assert_eq(register_key(&far, source, VERBS_REMOTE_READ), 0);
    cr_assert_eq(read_outcome(near.key.key, 0), VERBS_CODE_UNKNOWN_PEER);
    introduce(&far, &near);
    cr_assert_eq(read_outcome(near.key.key, 1), VERBS_CODE_BAD_REMOTE_KEY);
    cr_assert_eq(read_outcome(near.key.key + 1, 0), VERBS_CODE_BAD_LOCAL_KEY);
    cr_assert_eq(read_outcome(near.key.key, 0), VERBS_CODE_OK);
    cr_assert_eq(memcmp(sink, source, MIB), 0);
}

Test(library, reads_move_data_and_report_the_codes_of_the_device)
{
    open_both("efa_1");
    check_reads();
}

Test(library, a_software_device_answers_the_same)
{
    open_both(text_of("soft:%s", loopback_address(3)));
    check_reads();
}

Test(library, the_qkey_and_the_retry_limit_reach_the_device)
{
    options.receive_depth = 1;
    options.rnr_retry = 2;
    open_both("efa_1");
    near.peer.qkey++;
    send_word(1);
    cr_assert_eq(outcome(), VERBS_CODE_NO_SUCH_QP);
    near.peer.qkey--;
    for (uint64_t count = 2; count <= 3; count++) {
        send_word(count);
        AWAIT((take_completions(&near), near.sent == count));
        cr_assert_eq(near.last_error, count == 2 ? VERBS_CODE_OK : VERBS_CODE_NO_RECEIVE);
    }
}

Test(library, each_arming_gives_one_event)
{
    open_both("efa_1");
    for (uint64_t round = 1; round <= 6; round++) { /* libefa counts events in two bits */
        verbs_qp_arm(far.queue);
        take_completions(&far);
        cr_assert_not(is_readable(verbs_qp_fd(far.queue), 0));
        send_word(round);
        verbs_qp_flush(near.queue);
        cr_assert(is_readable(verbs_qp_fd(far.queue), PATIENCE_MS));
        verbs_qp_acknowledge(far.queue);
        take_completions(&far);
        cr_assert_eq(far.received, round);
    }
}

Test(library, a_queue_can_be_destroyed_with_an_event_unread_and_a_batch_open)
{
    open_both("efa_1");
    verbs_qp_arm(near.queue);
    send_word(1);
    verbs_qp_flush(near.queue);
    cr_assert(is_readable(verbs_qp_fd(near.queue), PATIENCE_MS));
    send_word(2);
    close_end(&near);
    AWAIT((take_completions(&far), far.received > 0));
    cr_assert_eq(far.sum, 1);
}

Test(library, a_plain_device_is_asked_for_no_read_no_retry_limit_and_no_channel)
{
    struct verbs_completion completion;

    open_alone(",without=read,without=rnr_retry,without=channels");
    cr_assert_eq(verbs_qp_fd(near.queue), -1);
    verbs_qp_arm(near.queue);
    verbs_qp_acknowledge(near.queue);
    cr_assert_eq(register_key(&near, source, VERBS_REMOTE_READ), -EOPNOTSUPP);
    verbs_qp_read(near.queue, NULL, &(struct verbs_read){.length = 1},
                  (struct verbs_wr_context){0});
    cr_assert_eq(verbs_qp_poll(near.queue, &completion, 1), 1);
    cr_assert_eq(completion.vendor_error, VERBS_CODE_BAD_OPERATION);
}

/* The model aborts if a device is closed with objects left. */
Test(library, nothing_is_left_whichever_command_fails)
{
    size_t descriptors;
    int steps = 0;

    open_alone("");
    close_end(&near);
    descriptors = count_descriptors();
    for (int status = -1; status < 0; steps++) {
        model_driver_refuse_after(steps);
        status = open_end(&near, "efa_0");
        cr_assert_neq(status, -ENODEV, "step %d: %s", steps, error.text);
        cr_assert(status == 0 || !strstr(error.text, "/dev/infiniband"), "%s", error.text);
        close_end(&near);
        cr_assert_eq(count_descriptors(), descriptors, "step %d", steps);
    }
    cr_assert_geq(steps, 12);
}

Test(library, a_lack_of_completion_queues_is_not_blamed_on_queue_pairs)
{
    open_alone(",cqs=1");
    cr_assert_eq(open_end(&far, "efa_0"), -ENOMEM);
    ASSERT_CONTAINS(error.text, "limit of 1 completion queues");
}

Test(library, memlock_is_blamed_only_when_it_is_reached)
{
    options.frame_size = 1024; /* 128 KiB of frames */
    setenv("EFA_MODEL_MEMLOCK", "1152", 1);
    open_alone(",keys=2");
    for (int round = 0; round < 2; round++) {
        cr_assert_eq(register_key(&near, sink, VERBS_LOCAL_WRITE), 0);
        verbs_mr_deregister(near.device, &near.key);
    }
    cr_assert_eq(register_key(&near, sink, VERBS_LOCAL_WRITE), 0);
    cr_assert_eq(verbs_mr_register(near.device, source, 1, VERBS_REMOTE_READ, &far.key, &error),
                 -ENOMEM);
    ASSERT_CONTAINS(error.text, "memlock limit is 1152 KiB, and 1152 KiB are in use");
    setenv("EFA_MODEL_MEMLOCK", "2176", 1);
    cr_assert_eq(verbs_mr_register(near.device, source, MIB, VERBS_REMOTE_READ, &far.key, &error),
                 -ENOMEM);
    ASSERT_CONTAINS(error.text, "out of keys or pages");
    setenv("EFA_MODEL_MEMLOCK", "0", 1);
    cr_assert_eq(verbs_mr_register(near.device, source, 1, VERBS_REMOTE_READ, &far.key, &error),
                 -ENOMEM);
    ASSERT_CONTAINS(error.text, "memlock limit is 0 KiB");
}

Test(library, a_fatal_event_marks_the_device_lost)
{
    const struct ib_uverbs_async_event_desc event = {.event_type = IBV_EVENT_DEVICE_FATAL};

    open_alone("");
    cr_assert_not(verbs_device_is_lost(near.device));
    cr_assert_eq(write(verbs_device_fd(near.device), &event, sizeof event), sizeof event);
    cr_assert(verbs_device_is_lost(near.device));
    cr_assert(verbs_device_is_lost(near.device));
}

Test(library, completion_vectors_wrap_round)
{
    options.vector = 6; /* the model has 4 */
    open_alone("");
    cr_assert_eq(model_host()->devices[0].vectors_used, 1U << 2);
}

Test(library, a_qp_number_that_is_taken_is_replaced_by_a_free_one)
{
    struct verbs_qp *qp;

    options.wants_number = true;
    options.number = 3;
    open_alone("");
    cr_assert_eq(verbs_qp_number(near.queue), 3);
    cr_assert_eq(verbs_qp_create(near.device, &options, &qp, &error), 0);
    cr_assert_eq(verbs_qp_number(qp), 0);
    cr_assert_eq(model_host()->devices[0].counts[MODEL_QP], 2);
    verbs_qp_destroy(qp);
}
