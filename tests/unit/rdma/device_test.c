/* Opening a software device, its limits, and what it shows through libibverbs' structures. */
#include "support.h"

#include "rdma/provider.h"
#include "rdma/soft/internal.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

VERBS_SUITE(device);

static struct error error;

static void assert_refused(const char *name, int status, const char *words)
{
    struct verbs_device *device;

    cr_assert_eq(verbs_device_open(name, &device, &error), status, "%s", name);
    cr_assert(strstr(error.text, words), "%s", error.text);
}

Test(device, describes_itself)
{
    struct verbs_device *device = open_device(1);
    const struct verbs_device_info *info = verbs_device_info(device);
    uint8_t gid[16];

    host_gid(1, gid);
    cr_assert_str_eq(info->name, host_device_name(1));
    cr_assert_arr_eq(info->gid, gid, sizeof gid);
    cr_assert(info->software && info->can_read && info->numa_node == -1 && info->pci_bus == 0);
    cr_assert(verbs_device_fd(device) == -1 && !verbs_device_is_lost(device));
}

Test(device, each_failure_to_open_names_its_cause)
{
    open_device(1);
    assert_refused(host_device_name(1), -EADDRINUSE, "port 9880");
    assert_refused("soft:192.0.2.77", -ENODEV, "192.0.2.77 is not an address of this host");
    assert_refused("soft:", -EINVAL, "IPv4");
    assert_refused("soft:::1", -EINVAL, "IPv4");
    assert_refused("soft:0.0.0.0", -EINVAL, "one address");
    assert_refused("soft:255.255.255.255", -EINVAL, "one address");
    assert_refused("soft:224.0.0.1", -EINVAL, "one address");
    assert_refused("no-such-device", -ENODEV, "soft:ADDRESS");
}

Test(device, gives_the_lowest_free_qp_number_up_to_its_limit)
{
    const struct verbs_qp_options options = {
        .send_depth = 1, .receive_depth = 1, .frame_size = 64, .qkey = QKEY};
    struct verbs_device *device = open_device(1);
    struct verbs_qp *queues[257];

    for (int i = 0; i < 256; i++) {
        cr_assert_eq(verbs_qp_create(device, &options, &queues[i], &error), 0);
        cr_assert_eq(verbs_qp_number(queues[i]), i);
    }
    cr_assert_eq(verbs_qp_create(device, &options, &queues[256], &error), -ENOMEM);
    cr_assert(strstr(error.text, "256 queue pairs"), "%s", error.text);
    verbs_qp_destroy(queues[7]);
    cr_assert_eq(verbs_qp_create(device, &options, &queues[7], &error), 0);
    cr_assert_eq(verbs_qp_number(queues[7]), 7);
    for (int i = 0; i < 256; i++)
        verbs_qp_destroy(queues[i]);
}

Test(device, cuts_depths_and_refuses_other_bad_options)
{
    static const struct verbs_qp_options bad[] = {
        {.send_depth = 0, .receive_depth = 1, .frame_size = 64},
        {.send_depth = 1, .receive_depth = 0, .frame_size = 64},
        {.send_depth = 1, .receive_depth = 1, .frame_size = 0},
        {.send_depth = 1, .receive_depth = 1, .frame_size = 8929},
        {.send_depth = 1, .receive_depth = 1, .frame_size = 64, .qkey = 0x80000000},
        {.send_depth = 1, .receive_depth = 1, .frame_size = 64, .rnr_retry = 8},
    };
    struct verbs_device *device = open_device(1);
    struct verbs_qp_options deep = {.send_depth = UINT32_MAX,
                                    .receive_depth = UINT32_MAX,
                                    .frame_size = 64,
                                    .qkey = QKEY,
                                    .rnr_retry = 0};
    struct verbs_qp *queue;

    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        cr_assert_lt(verbs_qp_create(device, &bad[i], &queue, &error), 0, "case %zu", i);
    cr_assert_eq(verbs_qp_room(open_endpoint(device, &deep)->queue), 4096);
}

Test(device, takes_the_largest_options_and_its_model_no_deeper_queue)
{
    static const struct soft_qp_options bad[] = {
        {0, 1, 0, 0}, {1, 0, 0, 0}, {4097, 1, 0, 0}, {1, 32769, 0, 0}};
    const struct verbs_qp_options largest = {1, 1, 8928, 0x7fffffff, .rnr_retry = 7};
    struct soft_device *model;
    struct soft_qp *queue;

    open_endpoint(open_device(1), &largest);
    cr_assert_eq(soft_device_open(host_address(2), 1, &model, &error), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        cr_assert_eq(soft_qp_create(model, &bad[i], &queue), -EINVAL, "case %zu", i);
    soft_device_close(model);
}

Test(device, has_262144_keys_and_takes_a_freed_one_again)
{
    struct soft_region region = {pattern(8, 1), 8, UINT64_MAX - 7, 0};
    struct soft_device *model;
    uint32_t count = 0;

    cr_assert_eq(soft_device_open(host_address(1), 1, &model, &error), 0);
    cr_assert_eq(soft_key_create(model, &region), -EINVAL);
    cr_assert_eq(soft_key_create(model, &(struct soft_region){.length = 8}), -EINVAL);
    region.base--;
    while (soft_key_create(model, &region) == (int)count + 1)
        count++;
    cr_assert_eq(count, 262144);
    cr_assert_eq(soft_key_create(model, &region), -ENOMEM);
    soft_key_destroy(model, count);
    cr_assert_eq(soft_key_create(model, &region), (int)count);
    cr_assert(soft_key_resolve(model, &(struct soft_range){region.base, 8, count}, 0));
    cr_assert_null(soft_key_resolve(model, &(struct soft_range){region.base, 8, count + 1}, 0));
    while (count > 0)
        soft_key_destroy(model, count--);
    soft_device_close(model);
}

/* Returns the first failure, and undoes the rest. */
static int make_one_of_each(void)
{
    struct verbs_device *device;
    struct verbs_qp *queue;
    struct verbs_ah *address;
    int status = verbs_device_open(host_device_name(1), &device, &error);

    if (status)
        return status;
    status = verbs_qp_create(device, &default_options, &queue, &error);
    if (status == 0) {
        verbs_qp_destroy(queue);
        status = verbs_ah_acquire(device, device->info.gid, &address, &error);
    }
    if (status == 0)
        verbs_ah_release(device, address);
    cr_assert_eq(device->qp_count, 0);
    verbs_device_close(device);
    return status;
}

Test(device, a_shortage_at_any_step_is_an_error_and_leaks_nothing)
{
    int status = -1;

    for (int successes = 0; status < 0; successes++) {
        error.text[0] = '\0';
        resources_fail_after(successes);
        status = make_one_of_each();
        cr_assert_eq(status, resources_have_failed() ? -ENOMEM : 0, "after %d", successes);
        cr_assert(status == 0 || *error.text);
    }
}

Test(device, frames_take_no_memory_until_used)
{
    struct endpoint *endpoint = open_endpoint(open_device(1), &default_options);
    size_t pages = 128 * FRAME_SIZE / getpagesize();
    uint8_t *resident = pattern(pages, 1);

    cr_assert_eq(mincore(verbs_qp_next_frame(endpoint->queue), pages * getpagesize(), resident), 0);
    for (size_t i = 0; i < pages; i++)
        cr_assert_eq(resident[i] & 1, 0);
}

Test(device, keeps_one_counted_handle_for_each_gid_up_to_its_limit)
{
    static struct verbs_ah *addresses[1025];
    struct verbs_device *device = open_device(1);
    uint8_t gid[16] = {0xfe, 0x80, [12] = 127, 1};
    struct verbs_ah *again;

    for (int i = 1024; i >= 0; i--) {
        gid[14] = (uint8_t)(i >> 8);
        gid[15] = (uint8_t)i;
        cr_assert_eq(verbs_ah_acquire(device, gid, &addresses[i], &error), i ? 0 : -ENOMEM);
    }
    cr_assert(strstr(error.text, "1024 address handles"), "%s", error.text);
    gid[15] = 1;
    cr_assert_eq(verbs_ah_acquire(device, gid, &again, &error), 0);
    cr_assert_eq(again, addresses[1]);
    gid[15] = 0;
    verbs_ah_release(device, again);
    cr_assert_eq(verbs_ah_acquire(device, gid, &addresses[1], &error), -ENOMEM);
    verbs_ah_release(device, again);
    cr_assert_eq(verbs_ah_acquire(device, gid, &addresses[1], &error), 0);
    for (int i = 1; i <= 1024; i++)
        verbs_ah_release(device, addresses[i]);
}

Test(device, refuses_a_gid_that_no_software_device_has)
{
    static const uint8_t gids[][16] = {
        {0}, {0xfe, 0x80}, {0xfe, 0x80, [11] = 1, 127, 0, 0, 1}, {0xfe, 0x80, [12] = 224, 0, 0, 1}};
    struct verbs_device *device = open_device(1);
    struct verbs_ah *address;

    for (size_t i = 0; i < ARRAY_LENGTH(gids); i++)
        cr_assert_eq(verbs_ah_acquire(device, gids[i], &address, &error), -EINVAL);
    cr_assert(strstr(error.text, "fe80::e000:1") && strstr(error.text, "a software device too"),
              "%s", error.text);
}

Test(device, each_remote_key_has_its_own_base_with_the_offset_of_a_huge_page)
{
    struct verbs_device *device = open_device(1);
    uint8_t *memory = pattern(MIB, 1) + 3;
    struct verbs_mr *first = register_memory(device, memory, 1000, VERBS_REMOTE_READ);
    struct verbs_mr *second = register_memory(device, memory, 1000, VERBS_REMOTE_READ);

    cr_assert_neq(first->base, second->base);
    cr_assert_eq(first->base % (1024 * MIB), (uintptr_t)memory % (1024 * MIB));
    cr_assert_eq(second->base % (1024 * MIB), (uintptr_t)memory % (1024 * MIB));
    cr_assert_eq(
        verbs_mr_register(device, memory, 0, VERBS_REMOTE_READ, &(struct verbs_mr){0}, &error),
        -EINVAL);
}

Test(device, explains_every_code)
{
    cr_assert(strstr(verbs_explain(15), "security group"));
    cr_assert(strstr(verbs_explain(14), "address handle"));
    cr_assert(strstr(verbs_explain(16), "unknown"));
    cr_assert(strstr(verbs_explain(19), "unknown"));
    cr_assert(strstr(verbs_explain(UINT32_MAX), "unknown"));
    cr_assert_eq(verbs_result_of(99), VERBS_SILENT);
}

/* These reach under a queue, to do what it never would. */
static struct ibv_qp_ex *qp;
static struct ibv_cq_ex *cq;

static int create_and_note_pair(struct verbs_device *device, const struct verbs_qp_options *options,
                                struct verbs_pair *pair, struct error *failure)
{
    int status = verbs_soft_provider.create_pair(device, options, pair, failure);

    qp = verbs_soft_provider.qp_to_qp_ex(pair->qp);
    cq = pair->cq;
    return status;
}

static struct endpoint *open_noted(struct verbs_device *device, uint32_t depth)
{
    static struct verbs_provider noting;

    noting = verbs_soft_provider;
    noting.create_pair = create_and_note_pair;
    device->provider = &noting;
    return open_endpoint(device, &(struct verbs_qp_options){.send_depth = depth,
                                                            .receive_depth = 1,
                                                            .frame_size = 64,
                                                            .qkey = QKEY,
                                                            .rnr_retry = 7});
}

static int post_directly(struct verbs_ah *address, const struct verbs_mr *sink,
                         const struct verbs_mr *source, uint32_t length, int count)
{
    ibv_wr_start(qp);
    for (int i = 0; i < count; i++) {
        if (source)
            ibv_wr_rdma_read(qp, source->key, source->base);
        else
            ibv_wr_send(qp);
        ibv_wr_set_sge(qp, sink->key, sink->base, length);
        ibv_wr_set_ud_addr(qp, verbs_ah_ibv(address), 0, QKEY);
    }
    return ibv_wr_complete(qp);
}

static uint32_t take_directly(void)
{
    uint32_t status;

    while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == ENOENT)
        continue;
    cr_assert_eq(ibv_wc_read_opcode(cq), IBV_WC_SEND);
    status = ibv_wc_read_vendor_err(cq);
    ibv_end_poll(cq);
    return status;
}

Test(device, a_batch_is_all_or_nothing_and_a_read_completes_as_a_send)
{
    struct verbs_device *device = open_device(1);
    struct verbs_ah *self = address_of(device, 1);
    struct verbs_mr *sink = register_memory(device, pattern(9000, 1), 9000, VERBS_LOCAL_WRITE);
    struct verbs_mr *source = register_memory(device, pattern(8, 2), 8, VERBS_REMOTE_READ);

    open_noted(device, 4);
    cr_assert_eq(post_directly(self, sink, source, 8, 5), ENOMEM);
    cr_assert_eq(post_directly(self, sink, source, 8, 3), 0);
    cr_assert_eq(post_directly(self, sink, source, 8, 2), ENOMEM);
    cr_assert_eq(post_directly(self, sink, source, 8, 1), 0);
    for (int i = 0; i < 4; i++)
        cr_assert_eq(take_directly(), 0);
    cr_assert_eq(post_directly(self, sink, NULL, 8929, 1), 0);
    cr_assert_eq(take_directly(), 6);
    cr_assert_eq(post_directly(self, sink, source, (1 << 30) + 1, 1), 0);
    cr_assert_eq(take_directly(), 6);
    cr_assert_eq(post_directly(self, sink, source, 1 << 30, 1), 0);
    cr_assert_eq(take_directly(), 5);
    ibv_wr_start(qp);
    ibv_wr_send(qp); /* with no address */
    cr_assert_eq(ibv_wr_complete(qp), 0);
    cr_assert_eq(take_directly(), 4);
    cr_assert_eq(ibv_req_notify_cq(ibv_cq_ex_to_cq(cq), 1), EOPNOTSUPP);
}

static int refuse_batch(struct ibv_qp_ex *refusing)
{
    ibv_wr_abort(refusing);
    return EINVAL;
}

Test(device, a_batch_that_fails_to_post_completes_as_local_faults)
{
    struct verbs_device *device = open_device(1);
    struct endpoint *endpoint = open_noted(device, 20);
    struct verbs_destination self = {address_of(device, 1), 0, QKEY};
    int (*complete)(struct ibv_qp_ex *) = qp->wr_complete;

    qp->wr_complete = refuse_batch;
    for (uint64_t tag = 0; tag < 20; tag++)
        verbs_qp_send(endpoint->queue, &self, 1, (struct verbs_wr_context){NULL, tag});
    verbs_qp_flush(endpoint->queue);
    qp->wr_complete = complete;
    for (uint64_t tag = 0; tag < 20; tag++)
        cr_assert_eq(completion_of(endpoint, tag)->result, VERBS_LOCAL_ERROR);
    send_text(endpoint, &self, "fine", 20);
    cr_assert_eq(completion_of(endpoint, 20)->result, VERBS_OK);
    cr_assert(endpoint->send_count == 21 && verbs_qp_room(endpoint->queue) == 20);
}

static unsigned receives_posted;

static int count_receives(struct ibv_qp *target, struct ibv_recv_wr *request,
                          struct ibv_recv_wr **refused)
{
    (void)target, (void)refused;
    for (; request; request = request->next)
        receives_posted++;
    return 0;
}

Test(device, arming_reposts_the_receives_of_the_last_poll)
{
    struct verbs_device *device = open_device(1);
    struct endpoint *endpoint = open_noted(device, 1);

    send_text(endpoint, &(struct verbs_destination){address_of(device, 1), 0, QKEY}, "", 1);
    PUMP_UNTIL(endpoint->receive_count == 1);
    device->context->ops.post_recv = count_receives;
    verbs_qp_arm(endpoint->queue);
    cr_assert_eq(receives_posted, 1);
}

static int refuse_receives(struct ibv_qp *target, struct ibv_recv_wr *request,
                           struct ibv_recv_wr **refused)
{
    (void)target;
    *refused = request;
    return EIO;
}

Test(device, a_receive_that_is_refused_breaks_a_queue_or_fails_its_creation)
{
    struct verbs_device *device = open_device(1);
    struct endpoint *endpoint = open_noted(device, 1);
    struct ibv_sge range = {0};
    struct ibv_recv_wr request = {.sg_list = &range};
    struct ibv_recv_wr *refused = NULL;
    struct verbs_qp *second;

    cr_assert(ibv_post_recv(&qp->qp_base, &request, &refused) == EINVAL && refused == &request);
    request.num_sge = 1;
    cr_assert_eq(ibv_post_recv(&qp->qp_base, &request, &refused), ENOMEM);
    device->context->ops.post_recv = refuse_receives;
    send_text(endpoint, &(struct verbs_destination){address_of(device, 1), 0, QKEY}, "", 1);
    PUMP_UNTIL(verbs_qp_is_broken(endpoint->queue));
    cr_assert_eq(endpoint->receive_count, 1);
    cr_assert_eq(verbs_qp_create(device, &default_options, &second, &error), -EIO);
    cr_assert(strstr(error.text, "cannot post receives"), "%s", error.text);
}

static uint32_t numbers_given, number_step;

static int create_numbered_pair(struct verbs_device *device, const struct verbs_qp_options *options,
                                struct verbs_pair *pair, struct error *failure)
{
    int status = verbs_soft_provider.create_pair(device, options, pair, failure);

    if (status == 0)
        pair->qp->qp_num = (10 + numbers_given++ * number_step) % 20;
    return status;
}

Test(device, the_search_for_a_qp_number_goes_round_and_ends)
{
    static const struct {
        uint16_t wanted;
        uint32_t step, pairs_made, number;
    } cases[] = {{3, 1, 14, 3}, {3, 0, 3, 10}, {3, 2, 257, 2}};
    struct verbs_device *device = open_device(1);
    static struct verbs_provider numbering;

    numbering = verbs_soft_provider;
    numbering.create_pair = create_numbered_pair;
    device->provider = &numbering;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        const struct verbs_qp_options options = {1, 1, 64, .wants_number = true,
                                                 .number = cases[i].wanted};

        numbers_given = 0;
        number_step = cases[i].step;
        cr_assert_eq(verbs_qp_number(open_endpoint(device, &options)->queue), cases[i].number);
        cr_assert_eq(numbers_given, cases[i].pairs_made, "case %zu: %u", i, numbers_given);
    }
}

static uint32_t flushed(struct ibv_cq_ex *current)
{
    (void)current;
    return 1;
}

Test(device, a_flushed_receive_marks_the_queue_broken_and_is_not_reposted)
{
    struct verbs_device *device = open_device(1);
    struct endpoint *endpoint = open_noted(device, 1);
    int peer = raw_connect(2, 1);

    cq->read_vendor_err = flushed;
    device->context->ops.post_recv = count_receives;
    raw_write_header(peer, (struct raw_header){.kind = RAW_SEND, .qkey = QKEY, .length = 65});
    raw_write(peer, pattern(65, 1), 65);
    raw_read_header(peer);
    cr_assert_eq(endpoint->receives[0].completion.result, VERBS_LOCAL_ERROR);
    cr_assert(verbs_qp_is_broken(endpoint->queue));
    cr_assert_eq(receives_posted, 0);
}
