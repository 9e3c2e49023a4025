/* efalnetfs's commands, on the exchanges that tests/unit/lustre has recorded. */
#include "efalnetfs/nodes.h"
#include "lib/harness.h"

#include <glob.h>
#include <unistd.h>

#define TOUR "198.18.0.1@tcp:/rig/tour"
#define FILE_SIZE 200001
#define RUN(status, ...) \
    process_expect(process_run((struct command){.words = WORDS(EFALNETFS, __VA_ARGS__)}), status)

static const char tour[] = TOUR, directory[] = TOUR "/directory", striped[] = TOUR "/striped";

static void expect_tour_file(const char *path)
{
    char *expected = zeroed(FILE_SIZE + 1);
    size_t length;
    const char *got = file_read(path, &length);

    for (const char *const *mark = WORDS("0", "65530", "140000", "199995"); *mark; mark++)
        memcpy(expected + strtol(*mark, NULL, 10), *mark, strlen(*mark));
    cr_assert_eq(length, FILE_SIZE, "%s", path);
    cr_assert_arr_eq(got, expected, FILE_SIZE, "%s", path);
}

Test(efalnetfs, ls_and_stat)
{
    cr_assert_str_eq(process_output(RUN(0, "ls", tour), NULL),
                     "composite\ndirectory\nmirrored\noverstriped\nplain\nstale\nstriped\n");
    const char *rows = process_output(RUN(0, "ls", "-l", tour), NULL);

    cr_assert_eq(occurrences(rows, "-rw-r--r--   1     0     0       200001 "), 6, "%s", rows);
    ASSERT_CONTAINS(rows, "\ndrwxr-xr-x   2 ");
    ASSERT_CONTAINS(process_output(RUN(0, "stat", striped), NULL), "\nsize: 200001\n");
}

Test(efalnetfs, cat)
{
    expect_tour_file(RUN(0, "cat", striped)->output_path);
    ASSERT_CONTAINS(process_errors(RUN(1, "cat", directory)), "Is a directory");
}

Test(efalnetfs, cp_copies_a_tree_and_then_merges_into_it)
{
    const char *const *names =
        WORDS("composite", "mirrored", "overstriped", "plain", "stale", "striped");

    ASSERT_CONTAINS(process_errors(RUN(1, "cp", tour, scratch_path("."))), "give -r");
    for (int round = 0; round < 2; round++) {
        RUN(0, "cp", "-r", tour, scratch_path("."));
        for (const char *const *name = names; *name; name++)
            expect_tour_file(scratch_path(text_of("tour/%s", *name)));
        cr_assert_str_empty(file_read(scratch_path("tour/directory/empty"), NULL));
        scratch_write("tour/plain", "old", 3);
    }
}

Test(efalnetfs, cp_replaces_no_device_and_enters_no_link)
{
    struct stat link;

    cr_assert_eq(symlink("/dev/full", scratch_path("full")), 0);
    cr_assert_eq(symlink(".", scratch_path("directory")), 0);
    ASSERT_CONTAINS(process_errors(RUN(1, "cp", striped, scratch_path("full"))), "No space left");
    cr_assert(lstat(scratch_path("full"), &link) == 0 && S_ISLNK(link.st_mode));
    ASSERT_CONTAINS(process_errors(RUN(1, "cp", "-r", directory, scratch_path("."))),
                    "File exists");
}

Test(efalnetfs, a_failed_cp_leaves_the_earlier_file_and_nothing_else)
{
    const char *path = scratch_write("copy", "old", 3);
    glob_t left;

    ASSERT_CONTAINS(process_errors(RUN(1, "--socket", "rig-OST0001_UUID", "cp", striped, path)),
                    "striped: cannot use rig-OST0001_UUID");
    cr_assert_str_eq(file_read(path, NULL), "old");
    cr_assert_eq(glob(scratch_path(".efalnetfs*"), 0, NULL, &left), GLOB_NOMATCH);
}

Test(efalnetfs, wrong_usage)
{
    ASSERT_CONTAINS(process_errors(RUN(2, "rm", tour)), "no such command");
    ASSERT_CONTAINS(process_errors(RUN(2, "cp", tour)), "expected a source and");
    ASSERT_CONTAINS(process_errors(RUN(2, "ls", "-r", tour)), "another command");
    ASSERT_CONTAINS(process_errors(RUN(2, "ls", "/mnt/\033")), "/mnt/?: expected MGSNID");
    ASSERT_CONTAINS(process_errors(RUN(2, "ls", "\xc2\x9b \x9b \xe2\x82\xac")),
                    "?? ? \xe2\x82\xac:");
    ASSERT_CONTAINS(process_errors(RUN(2, "--timeout", "-1", "ls", tour)), "whole seconds");
}

Test(efalnetfs, cp_keeps_the_mode_of_a_file_that_it_replaces)
{
    const char *path = scratch_write("copy", "old", 3);
    struct stat copy;

    cr_assert_eq(chmod(path, 0600), 0);
    RUN(0, "cp", striped, path);
    cr_assert(stat(path, &copy) == 0 && copy.st_mode == (S_IFREG | 0600));
    expect_tour_file(path);
}

static void store(struct node *node, uint64_t size, uint64_t ticket)
{
    node_store(node, &(struct inode){.mode = S_IFREG, .size = size}, ticket);
}

Test(efalnetfs, a_slow_answer_does_not_replace_a_later_one)
{
    struct node *node = node_get(&(struct inode){.fid = {1, 2}}, 0);

    store(node, 10, 2);
    store(node, 5, 1);
    cr_assert(node_stat(node).st_size == 10 && !node_is_stale(node, true));
    store(node, 20, 3);
    cr_assert(node_is_stale(node, false));
    cr_assert(node_refresh(node).st_size == 20 && !node_is_stale(node, true));
    node_note_pages(node);
    cr_assert(node_is_stale(node, true) && !node_is_stale(node, false));
    node_forget(node, 2);
}
