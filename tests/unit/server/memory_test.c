/* Regions. A plain memfd stands in for huge pages and for a dma-buf, which few hosts can supply. */
#include "support.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#define HUGE_PAGE ((size_t)65536)

FAKE(fopen64);
FAKE(fstatfs64);
FAKE(madvise);

static bool pages_are_huge;
static int populate_error;
static char fdinfo[64];

int fake_fstatfs64(int descriptor, struct statfs64 *system)
{
    int status = real_fstatfs64(descriptor, system);

    if (pages_are_huge) {
        system->f_type = HUGETLBFS_MAGIC;
        system->f_bsize = HUGE_PAGE;
    }
    return status;
}

int fake_madvise(void *memory, size_t length, int advice)
{
    if (!pages_are_huge)
        return real_madvise(memory, length, advice);
    errno = populate_error;
    return populate_error ? -1 : 0;
}

FILE *fake_fopen64(const char *path, const char *mode)
{
    return *fdinfo && strstr(path, "/fdinfo/") ? fmemopen(fdinfo, strlen(fdinfo), "r")
                                               : real_fopen64(path, mode);
}

SERVER_SUITE(memory);

static int share(struct client *client, uint32_t number, size_t size, int memfd)
{
    return request_with(client,
                        REQUEST(REGION_ADD, .flags = BOTH_KINDS, .number = number, .size = size),
                        "", memfd);
}

static int remove_region(struct client *client, uint32_t number)
{
    return request(client, REQUEST(REGION_REMOVE, .number = number));
}

static int huge_memfd(size_t pages)
{
    int memfd = memfd_of(pages * HUGE_PAGE);

    pages_are_huge = true;
    cr_assert_eq(fallocate(memfd, 0, 0, (off_t)(pages * HUGE_PAGE)), 0);
    return memfd;
}

Test(memory, a_region_has_a_size_up_to_its_limit_and_known_uses)
{
    static const uint16_t bad_flags[] = {EFALNET_REGION_SINK | 0x10, EFALNET_REGION_DMABUF,
                                         BOTH_KINDS | EFALNET_REGION_PRIVATE_SOURCE};
    struct client *client = client_open(ROOT);

    cr_assert_eq(share(client, 0, EFALNET_REGION_MAX, memfd_of(1)), -EINVAL);
    assert_text_has(client, "the memfd is shorter");
    cr_assert_eq(share(client, 0, EFALNET_REGION_MAX + 1, memfd_of(1)), -EINVAL);
    assert_text_has(client, "a region has 1 to");
    cr_assert_eq(share(client, 0, 0, memfd_of(1)), -EINVAL);
    assert_text_has(client, "a region has 1 to");
    for (size_t i = 0; i < ARRAY_LENGTH(bad_flags); i++) {
        cr_assert_eq(add_region(client, 0, 1, bad_flags[i]), -EINVAL);
        assert_text_has(client, "a region's flags");
    }
    cr_assert_eq(remove_region(client, EFALNET_REGIONS), -EBADF);
}

Test(memory, huge_pages_are_sealed_and_mapped_once_for_all_of_a_users_regions)
{
    struct client *first = client_open(ALICE);
    struct client *second = client_open(ALICE);
    int memfd = huge_memfd(3);
    char text[4] = "";

    cr_assert_eq(pwrite(memfd, "abc", 3, 0), 3);
    cr_assert_eq(share(first, 0, HUGE_PAGE + 1, memfd), 0);
    cr_assert(fcntl(memfd, F_GET_SEALS) & F_SEAL_FUTURE_WRITE);
    cr_assert_eq(share(first, 1, 2 * HUGE_PAGE, memfd), 0);
    cr_assert_eq(share(second, 0, 100, memfd), 0);
    cr_assert_eq(memfd_mappings(), 1);
    cr_assert_eq(share(second, 1, 2 * HUGE_PAGE + 1, memfd), -EPERM);
    assert_text_has(second, "sealed once they have been a region");
    cr_assert_eq(share(client_open(BOB), 0, 1, memfd), -EPERM);
    cr_assert_eq(share(second, 1, 1, huge_memfd(1)), 0);
    cr_assert_eq(memfd_mappings(), 2);

    /* The mapping lasts as long as its last region, and then goes whole. */
    hang_up(first);
    command(second, ENTRY(.flags = EFALNET_ALLOW_PUT, .region_offset = 3, .length = 1));
    command(second, TRANSFER(PUT, .slot = 1, .length = 1));
    command(second, COMMAND(UNLINK, .slot = 0));
    cr_assert(pread(memfd, text, 4, 0) == 4 && memcmp(text, "abca", 4) == 0);
    cr_assert_eq(remove_region(second, 0), 0);
    cr_assert_eq(memfd_mappings(), 1);
}

Test(memory, a_descriptor_that_only_reads_huge_pages_does_not_get_their_mapping)
{
    struct client *client = client_open(ALICE);
    int memfd = huge_memfd(1);
    char path[32];

    cr_assert_eq(share(client, 0, 1, memfd), 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", memfd);
    int read_only = open(path, O_RDONLY | O_CLOEXEC);

    cr_assert_eq(share(client, 1, 1, read_only), -EACCES);
    close(read_only);
}

Test(memory, huge_pages_that_could_raise_sigbus_are_refused)
{
    struct client *client = client_open(ALICE);
    int sealed = huge_memfd(1);

    cr_assert_eq(fcntl(sealed, F_ADD_SEALS, F_SEAL_SEAL), 0);
    cr_assert_eq(share(client, 0, 1, sealed), -EINVAL);
    assert_text_has(client, "do not set F_SEAL_SEAL");
    cr_assert_eq(share(client, 0, 1, memfd_of(HUGE_PAGE)), -EINVAL);
    assert_text_has(client, "fallocate()");
    populate_error = EFAULT;
    cr_assert_eq(share(client, 0, 1, huge_memfd(1)), -ENOMEM);
    assert_text_has(client, "vm.nr_hugepages");
    populate_error = EINVAL;
    cr_assert_eq(share(client, 0, 1, huge_memfd(1)), -EOPNOTSUPP);
    cr_assert_eq(request_with(client, REQUEST(RINGS, .flags = 0), "", huge_memfd(5)), -EINVAL);
    assert_text_has(client, "rings take no huge pages");
    cr_assert_eq(memfd_mappings(), 0);
}

Test(memory, a_quota_counts_whole_huge_pages)
{
    struct client *client = client_open(ALICE);

    policy.limits.memory = 2 * HUGE_PAGE;
    server_set_policy(server, &policy);
    cr_assert_eq(share(client, 0, 1, huge_memfd(1)), 0);
    cr_assert_eq(share(client, 1, HUGE_PAGE + 1, huge_memfd(2)), -EDQUOT);
    cr_assert_eq(share(client, 1, HUGE_PAGE, huge_memfd(1)), 0);
}

static int share_dmabuf(struct client *client, uint32_t number, size_t size, const char *gpu)
{
    return request_with(client,
                        REQUEST(REGION_ADD, .flags = BOTH_KINDS | EFALNET_REGION_DMABUF,
                                .number = number, .size = size),
                        gpu, memfd_of(1));
}

Test(memory, a_dmabuf_is_checked_and_counts_against_the_quota)
{
    static const struct pci_path device;
    struct client *client = client_open(ALICE);

    policy.limits.memory = 12288;
    server_set_policy(server, &policy);
    strcpy(fdinfo, "pos:\t0\nsize:\t8192\n");
    cr_assert_eq(share_dmabuf(client, 0, 8192, ""), -EINVAL);
    assert_text_has(client, "not a dma-buf");
    strcpy(fdinfo, "pos:\t0\nsize:\t8192\nexp_name:\tgpu\n");
    cr_assert_eq(share_dmabuf(client, 0, 8193, ""), -EINVAL);
    assert_text_has(client, "only 8192 bytes");
    cr_assert_eq(share_dmabuf(client, 0, 8192, ""), -EOPNOTSUPP);
    cr_assert_eq(share_dmabuf(client, 0, 8192, "ff.f"), -ENODEV);
    assert_text_has(client, "device ff.f;");

    node.lnet->nis[0]->dmabuf_device = &device;
    cr_assert_eq(share_dmabuf(client, 0, 8192, ""), 0);
    cr_assert_eq(share_dmabuf(client, 1, 4097, ""), -EDQUOT);
    cr_assert_eq(share_dmabuf(client, 1, 4096, ""), 0);
    node.lnet->nis[0]->dmabuf_device = NULL;
}
