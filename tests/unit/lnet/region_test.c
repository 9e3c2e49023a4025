/* Buffers of several slices, the registration of regions, and regions that only a device reaches.
 */
#include "support.h"

NODE_SUITE(region);

static struct lnet_region region;

static struct lnet_buffer buffer_in(enum lnet_memory kind, enum lnet_exposure exposure)
{
    lnet_region_init(&region, kind, exposure, memory, 100);
    return lnet_region_buffer(&region, 10, 20);
}

Test(region, every_part_of_a_buffer_of_slices_is_written_read_and_copied_alone)
{
    static const uint8_t places[] = {20, 21, 22, 0, 10, 11};
    const struct lnet_slice slices[] = {
        {NULL, memory + 20, 3}, {NULL, memory, 1}, {NULL, memory + 10, 2}};

    for (uint32_t offset = 0; offset <= 6; offset++) {
        for (uint32_t length = 0; offset + length <= 6; length++) {
            const struct lnet_buffer part = {.slices = slices, .offset = offset, .length = length};
            const struct lnet_buffer shorter = buffer_at(100, length - length / 3);
            uint8_t expected[32] = {0};
            uint8_t read[8] = {0};

            memset(memory, 0, 128);
            for (uint32_t i = 0; i < length; i++)
                expected[places[offset + i]] = test_data[i];
            lnet_buffer_write(&part, test_data);
            cr_assert_arr_eq(memory, expected, sizeof expected);
            lnet_buffer_read(&part, read);
            cr_assert(memcmp(read, test_data, length) == 0 && read[length] == 0);
            lnet_buffer_copy(&shorter, &part);
            cr_assert(memcmp(memory + 100, test_data, shorter.length) == 0 &&
                      memory[100 + shorter.length] == 0);
        }
    }
}

Test(region, a_key_is_given_only_for_one_slice_and_as_the_region_allows)
{
    const struct lnet_slice slices[] = {{&region, memory, 1}, {&region, memory + 5, 1}};
    struct lnet_buffer buffer = buffer_in(LNET_MEMORY_MEMFD, LNET_EXPOSE_NEVER);

    memset(memory, 7, 101);
    cr_assert_not(lnet_buffer_expose(&buffer, &near));
    buffer = buffer_in(LNET_MEMORY_MEMFD, LNET_EXPOSE_TO_ALL);
    cr_assert(lnet_buffer_expose(&buffer, &near) && lnet_buffer_expose(&buffer, &far));
    cr_assert(!lnet_buffer_expose(&(struct lnet_buffer){.slices = slices, .length = 2}, &near) &&
              memory[0] == 7);
    buffer = buffer_in(LNET_MEMORY_DAEMON, LNET_EXPOSE_TO_ONE);
    cr_assert(lnet_buffer_expose(&buffer, &near));
    for (int i = 0; i <= 100; i++)
        cr_assert_eq(memory[i], (i >= 10 && i < 30) || i == 100 ? 7 : 0, "byte %d", i);
}

static unsigned removals;

static void note_removed(struct lnet_region *removed)
{
    cr_assert(removed == &region && registrations.count == 0);
    removals++;
}

static void remove_region(void)
{
    lnet_region_remove(node.lnet, &node.client.home->loop, &region, note_removed);
    run_until_idle();
}

Test(region, a_registration_ends_with_its_ni_its_region_or_the_node)
{
    struct stub_ni *other =
        stub_ni_open(node.lnet, (struct stub_options){.nid = nid_named("10.0.0.9@tcp")});
    unsigned index = other->ni.index;

    buffer_in(LNET_MEMORY_MEMFD, LNET_EXPOSE_TO_ALL);
    registrations.status = -ENOMEM;
    cr_assert(register_on(stub, &region) == -ENOMEM && strstr(reports.log, "the stub refuses"));
    registrations.status = 0;
    for (int i = 0; i < 2; i++)
        cr_assert(register_on(stub, &region) == 0 && register_on(other, &region) == 0);
    cr_assert(registrations.count == 2 &&
              lnet_region_registration(&region, index)->ni == &other->ni);
    lnet_ni_remove(&other->ni, 0);
    finish_removals();
    cr_assert(registrations.count == 1 && !lnet_region_registration(&region, index));
    remove_region();
    cr_assert_eq(removals, 1);
    register_on(stub, &region);
}

static sem_t grace_ended;
static unsigned grace_periods;

static void end_grace(struct rcu_callback *callback)
{
    (void)callback;
    sem_post(&grace_ended);
}

/* It would wait for ever if the caller, the only reader, held the grace period up. */
static void await_grace_period(void)
{
    static struct rcu_callback callback;

    rcu_after_grace(&callback, end_grace);
    while (sem_wait(&grace_ended) != 0)
        continue;
    grace_periods++;
}

Test(region, a_device_that_blocks_the_registrar_holds_up_no_grace_period)
{
    sem_init(&grace_ended, 0, 0);
    buffer_in(LNET_MEMORY_MEMFD, LNET_EXPOSE_TO_ALL);
    registrations.blocks = await_grace_period;
    register_on(stub, &region);
    remove_region();
    register_on(stub, &region);
    lnet_ni_remove(node.ni, 0);
    finish_removals();
    cr_assert_eq(grace_periods, 4);
}

static const struct pci_path device = {"pci0000:10/0000:10:01.0/0000:11:00.0"};

static struct lnet_buffer buffer_in_dmabuf(void)
{
    static struct lnet_dmabuf dmabuf = {.owner = {"pci0000:10/0000:10:01.0/0000:11:00.1"}};
    struct lnet_buffer buffer = buffer_in(LNET_MEMORY_DMABUF, LNET_EXPOSE_TO_ALL);

    dmabuf.shared_depth = pci_shared_depth(&device, &dmabuf.owner);
    region.dmabuf = &dmabuf;
    return lnet_region_buffer(&region, buffer.offset, buffer.length);
}

Test(region, a_dmabuf_is_sent_and_filled_only_by_a_device_that_is_near_it)
{
    static const struct pci_path distant = {"pci0000:10/0000:10:02.0/0000:12:00.0"};
    struct lnet_operation_spec get = operation_to(&near, LNET_GET, 1);

    start(operation_to(&near, LNET_PUT, 1));
    let_go();
    expect_final(LNET_EVENT_SEND, 0);
    get.buffer = buffer_in_dmabuf();
    for (int i = 0; i < 4; i++) {
        node.ni->dmabuf_device = i % 2 ? &distant : NULL;
        get.source = i / 2 ? &node.nid : NULL;
        start(get);
        expect_final(LNET_EVENT_REPLY, -EOPNOTSUPP);
    }
    get.source = NULL;
    for (int i = 0; i < 2; i++) {
        node.ni->dmabuf_device = &device;
        start(get);
        struct lnet_header header = let_go();

        node.ni->dmabuf_device = i ? &distant : &device;
        arrive(response_to(&header, 1), 0);
        expect_final(LNET_EVENT_REPLY, i ? -EOPNOTSUPP : 0);
    }
}

static uint8_t copied;

static void copy_to_dmabuf(struct lnet_message *message, const uint8_t *payload)
{
    copied = *payload;
    cr_assert_eq(message->deadline, now + node.lnet->transfer_timeout);
    lnet_message_received(message, 0);
}

Test(region, a_stored_put_reaches_a_dmabuf_only_through_a_device)
{
    struct lnet_me_spec spec = entry_of(0);

    spec.buffer = buffer_in_dmabuf();
    attach(spec);
    cr_assert_eq(arrive(request_from(&near, LNET_PUT, 1), 9), -ENODATA);
    lnet_portal_set_lazy(node.lnet, PORTAL, true);
    arrive(request_from(&near, LNET_PUT, 1), 9);
    node.ni->dmabuf_device = &device;
    stub->lnd.copy_to_dmabuf = copy_to_dmabuf;
    attach(spec);
    cr_assert(node_next_event(&node).lnet.length == 1 && copied == 9 && memory[10] == 0);
}
