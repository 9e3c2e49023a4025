/* A real FUSE mount of the recording, in which tour/plain is a local file that the test changes. */
#include "base/common.h"
#include "lib/harness.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SIZE_MOST 20000U
#define ROUNDS 300

static struct process *efalnetfs;
static const char *plain;
static int source;

static void mount_with(const char *scenario, const char *cache)
{
    if (access("/dev/fuse", W_OK) || unshare(CLONE_NEWNS) ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL))
        cr_skip_test("it needs root and /dev/fuse");
    cr_assert_eq(mkdir(scratch_path("mnt"), 0755), 0);
    efalnetfs = process_start((struct command){
        .words = WORDS(EFALNETFS, "--socket", scenario, "--timeout", "1000000", "--cache", cache,
                       "mount", "198.18.0.1@tcp:/rig/tour", scratch_path("mnt"))});
    process_await(efalnetfs, "mounted");
    plain = scratch_path("mnt/plain");
}

/* Each byte becomes the round's number. */
static void write_source(unsigned round, size_t size)
{
    uint8_t bytes[SIZE_MOST];

    memset(bytes, (int)(round % 255 + 1), size);
    cr_assert(flock(source, LOCK_EX) == 0 && pwrite(source, bytes, size, 0) == (ssize_t)size &&
              ftruncate(source, (off_t)size) == 0 &&
              futimens(source, (struct timespec[2]){[1].tv_sec = round + 1}) == 0 &&
              flock(source, LOCK_UN) == 0);
}

static void mount_changing_file(const char *cache)
{
    source = open(scratch_write("source", "", 0), O_RDWR | O_CLOEXEC);
    write_source(0, SIZE_MOST);
    mount_with(scratch_path("source"), cache);
}

static int open_changing_file(void)
{
    mount_changing_file("0");
    int fd = open(plain, O_RDONLY | O_CLOEXEC);

    cr_assert_geq(fd, 0, "%s", strerror(errno));
    return fd;
}

static _Atomic bool is_over, saw_false_time;

static void *examine(void *fd)
{
    uint8_t bytes[SIZE_MOST];
    struct stat seen;

    while (!is_over) {
        if (stat(plain, &seen) || seen.st_mtim.tv_nsec || fstat(*(int *)fd, &seen) ||
            seen.st_mtim.tv_nsec || pread(*(int *)fd, bytes, sizeof bytes, 0) < 0)
            saw_false_time = true;
    }
    return NULL;
}

Test(mount, a_read_has_every_earlier_write_while_other_threads_use_the_file, .timeout = 120)
{
    static const size_t sizes[] = {SIZE_MOST, SIZE_MOST, 5000, 9000, 9000, 100};
    uint8_t bytes[SIZE_MOST + 1];
    int fd = open_changing_file();
    pthread_t threads[3];

    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, examine, &fd), 0);
    for (unsigned round = 1; round <= ROUNDS; round++) {
        size_t size = sizes[round % ARRAY_LENGTH(sizes)];

        write_source(round, size);
        cr_assert_eq(pread(fd, bytes, sizeof bytes, 0), size, "round %u", round);
        cr_assert(bytes[0] == round % 255 + 1 && memcmp(bytes, bytes + 1, size - 1) == 0,
                  "round %u", round);
    }
    is_over = true;
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        pthread_join(threads[i], NULL);
    cr_assert_not(saw_false_time);
    close(fd);
    process_stop(efalnetfs);
}

Test(mount, a_shared_map_works_and_a_read_refreshes_it, .timeout = 120)
{
    int fd = open_changing_file();
    const volatile uint8_t *map = mmap(NULL, SIZE_MOST, PROT_READ, MAP_SHARED, fd, 0);

    cr_assert(map != MAP_FAILED && map[SIZE_MOST - 1] == 1);
    write_source(1, SIZE_MOST);
    cr_assert(read(fd, &(char){0}, 1) == 1 && map[SIZE_MOST - 1] == 2);
    cr_assert(open(plain, O_WRONLY | O_CLOEXEC) < 0 && errno == EROFS);
    process_stop(efalnetfs);
}

static void expect_all_names(void)
{
    char names[256] = "";
    struct dirent *entry;
    DIR *directory = opendir(scratch_path("mnt"));

    cr_assert_not_null(directory);
    for (size_t used = 0; (entry = readdir(directory));)
        used += (size_t)snprintf(names + used, sizeof names - used, "%s ", entry->d_name);
    closedir(directory);
    cr_assert_str_eq(names, ". .. composite directory mirrored overstriped plain stale striped ");
}

static off_t size_after_listing_and_truncation(const char *cache)
{
    struct stat seen;

    mount_changing_file(cache);
    expect_all_names();
    write_source(1, 100);
    cr_assert_eq(stat(plain, &seen), 0);
    process_stop(efalnetfs);
    return seen.st_size;
}

Test(mount, by_default_a_listing_leaves_no_old_attributes, .timeout = 120)
{
    cr_assert_eq(size_after_listing_and_truncation("0"), 100);
}

Test(mount, with_a_cache_a_listing_brings_the_attributes, .timeout = 120)
{
    cr_assert_eq(size_after_listing_and_truncation("3600"), SIZE_MOST);
}

Test(mount, a_listing_does_not_wait_for_a_silent_ost, .timeout = 120)
{
    mount_with("rig-OST0001_UUID", "3600");
    expect_all_names();
    process_stop(efalnetfs);
}

static void do_nothing(int number)
{
    (void)number;
}

Test(mount, only_a_signal_that_would_end_a_program_interrupts_its_wait, .timeout = 120)
{
    struct stat seen;
    timer_t timer;

    mount_with("rig-OST0001_UUID", "0");
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    sigaction(SIGHUP, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    int64_t began = clock_ms();

    for (int i = 0; i < 2; i++) {
        struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID,
                                 .sigev_signo = i ? SIGHUP : SIGUSR2,
                                 ._sigev_un._tid = (pid_t)syscall(SYS_gettid)};

        cr_assert_eq(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
        timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = (1 + 3 * i) * 100000000L},
                      NULL);
    }
    cr_assert(stat(scratch_path("mnt/striped"), &seen) < 0 && errno == EINTR);
    cr_assert_geq(clock_ms() - began, 399);
    process_stop(efalnetfs);
}
