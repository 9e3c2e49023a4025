/* `check` on a cluster that is sound: what it measures, what it reads and what it prints. */
#include "base/common.h"
#include "cluster.h"

#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#define CHECK "check --json --timeout 60 "
#define PING CHECK "--no-bandwidth "

static void start_all(void)
{
    enter_cluster();
    for (unsigned i = 1; i < ARRAY_LENGTH(nodes); i++)
        start_node(i, "");
}

TestSuite(cluster, .init = start_all, .fini = daemons_stop);

static json_t *check(const char *line)
{
    return report_of(run_line(nodes[1], line));
}

/* The values of a key in all paths that have it, each after a space. */
static const char *column_of(json_t *report, const char *key)
{
    const char *list = "";
    json_t *path;
    size_t index;

    json_array_foreach(json_at(report, "path"), index, path)
        list = text_of("%s %s", list, text_at(path, key));
    return list;
}

static int64_t bytes_received(unsigned interface)
{
    return number_at(daemon_show(nodes[1], "traffic show"),
                     text_of("traffic/interfaces/%u/bytes received", interface));
}

Test(cluster, each_rail_carries_its_own_data)
{
    serve_selftest(2);
    json_t *report = check(CHECK "--seconds 0.01 127.1.0.2");

    cr_assert(json_is_true(json_at(report, "ok")));
    cr_assert_str_eq(column_of(report, "local nid"), " 127.1.0.1@tcp 0.1.0.0@efa 0.1.0.1@efa");
    cr_assert_str_eq(column_of(report, "peer nid"), " 127.1.0.2@tcp 0.2.0.0@efa 0.2.0.1@efa");
    for (unsigned i = 0; i < 3; i++) {
        json_t *path = json_at(report, text_of("path/%u", i));

        cr_expect(json_is_true(json_at(path, "ok")));
        cr_expect_gt(json_real_value(json_at(path, "round_trip_us")), 0);
        cr_expect_gt(json_real_value(json_at(path, "mib_per_second")), 0);
        cr_expect_geq(bytes_received(i + 1), 1 << 20);
    }
    cr_expect_null(json_object_get(report, "no bandwidth"));
    /* It has left no session behind. */
    must_run(nodes[3], "selftest 127.1.0.2@tcp --test ping --seconds 0.01");
}

Test(cluster, a_node_without_a_free_selftest_is_still_sound)
{
    json_t *report = check(CHECK "127.1.0.2");

    cr_expect(json_is_true(json_at(report, "ok")));
    ASSERT_CONTAINS(text_at(report, "no bandwidth"), "selftest --serve");

    serve_selftest(2);
    struct process *console =
        process_await(ctl_start(nodes[3], WORDS("selftest", "127.1.0.2@tcp", "--size", "8",
                                                "--concurrency", "1", "--seconds", "600")),
                      "requests/s");
    report = check(CHECK "127.1.0.2");
    cr_expect(json_is_true(json_at(report, "ok")));
    ASSERT_CONTAINS(text_at(report, "no bandwidth"), "busy");
    cr_expect_not(process_has_ended(console));
    process_kill(console);
}

Test(cluster, any_user_may_check_all_but_bandwidth)
{
    json_t *report = report_of(run_as_user(CHECK "127.1.0.2"));

    cr_expect(json_is_true(json_at(report, "ok")));
    ASSERT_CONTAINS(text_at(report, "no bandwidth"), "'lustre_group'");
}

Test(cluster, a_node_counts_once_and_this_node_not_at_all)
{
    json_t *report = check(PING "127.1.0.[1-2]@tcp,0.2.0.[0-1]@efa 127.1.0.2 0.1.0.1@efa 0@lo");

    cr_expect_eq(number_at(report, "nodes"), 1);
    cr_expect_eq(json_array_size(json_at(report, "path")), 3);
    cr_expect_str_eq(output_of(nodes[1], WORDS("check", "127.1.0.1")),
                     "The list has no node but this one.\n");
}

Test(cluster, only_strict_fails_for_a_warning)
{
    must_run(nodes[2], "net del --net efa --if soft:127.1.1.2");
    json_t *report = check(PING "127.1.0.2 --net efa");

    cr_expect(json_is_true(json_at(report, "ok")));
    cr_expect_str_eq(column_of(report, "peer nid"), " 0.2.0.0@efa 0.2.0.0@efa");
    cr_expect(json_is_false(json_at(check(PING "127.1.0.2 --net efa --strict"), "ok")));
}

static void replace_file(const char *path, const char *text)
{
    const char *copy = scratch_write(strrchr(path, '/') + 1, text, strlen(text));

    cr_assert_eq(mount(copy, path, NULL, MS_BIND, NULL), 0);
}

Test(cluster, takes_slurms_host_lists)
{
    cr_assert_eq(unshare(CLONE_NEWNS | CLONE_NEWUTS), 0);
    cr_assert_eq(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    cr_assert_eq(sethostname("r1-n08.example", 14), 0);
    replace_file("/etc/nsswitch.conf", "hosts: files\n");
    replace_file("/etc/hosts", "127.0.1.1 r1-n08\n127.1.0.2 r1-n09\n127.1.0.3 r1-n10 login\n");
    json_t *report = check(PING "--net tcp r[1]-n[08-10,7]@tcp,r2-n[1-2]x\r\nlogin\n");

    cr_expect_eq(number_at(report, "nodes"), 5);
    ASSERT_CONTAINS(column_of(report, "node"), " r1-n09 ");
    cr_expect_str_eq(outliers_of(report, "failed"),
                     "unknown-host r1-n7 - -; unknown-host r2-n1x - -; unknown-host r2-n2x - -");
}

Test(cluster, a_bad_list_is_wrong_usage)
{
    const char *const cases[][2] = {
        {"n[1-3", "not closed"},
        {"n[3-1]", "reversed"},
        {"n[]", "brackets hold"},
        {"n[1,]", "brackets hold"},
        {"n[1-2-3]", "brackets hold"},
        {"n[1-99999999999999999999]", "brackets hold"},
        {"n1]", "only letters"},
        {"n[1-2]@efa", "use --net"},
        {"n1@frob", "neither NIDs nor hosts"},
        {"1.2.3", "neither NIDs nor hosts"},
        {"n[0-999999999][0-999999999]", "more than 16384 nodes"},
        {"127.*.*.*@tcp", "more than 16384 nodes"},
        {text_of("n%0300d", 0), "253 characters"},
        {text_of("n%0250d[1000]", 0), "253 characters"},
        {",", "empty"},
        {"127.1.0.2 --net frob", "not a network"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        assert_fails(run_line(nodes[1], text_of("check %s", cases[i][0])), 2, cases[i][1]);
    assert_fails(run_line(nodes[1], "check 127.1.0.2 --net efa7"), 1, "no interface on efa7");
}

Test(cluster, the_report_stays_short_and_its_last_line_names_a_fault)
{
    struct process *process =
        run_line(nodes[1], "check --no-bandwidth --timeout 60 127.1.0.[3-200]");
    const char *text = process_output(process, NULL);

    assert_ends(process, 1, "not-listening for 127.1.0.4@tcp, and 19");
    cr_expect_eq(occurrences(text, "\nFAILED "), 5);
    ASSERT_CONTAINS(text, "\nnot-listening (197 in all, which -v lists): the host is up");
    ASSERT_CONTAINS(text, "\n3 of 200 paths to 198 nodes carried data, in ");
    text = process_output(run_line(nodes[1], "check --no-bandwidth -v 127.1.0.[4-200]"), NULL);
    cr_expect_eq(occurrences(text, "\nFAILED "), 197);
}
