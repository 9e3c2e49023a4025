/* What the other commands tell a user when a rail is dead, or the user is not root. */
#include "cluster.h"

#include <string.h>

#define BENCH "bench --json --size 4096 --depth 8 --seconds 0.1 "

static void start_pair(void)
{
    enter_cluster();
    start_node(1, "");
    start_node(2, "");
}

TestSuite(tools, .init = start_pair, .fini = daemons_stop);

/* The local NIDs of the paths that a run took, each after a space. */
static const char *rails_of(struct process *bench)
{
    json_t *paths = json_at(process_json(bench), "paths");
    const char *list = "";

    for (const char *const *nid = WORDS("127.1.0.1@tcp", "0.1.0.0@efa", "0.1.0.1@efa"); *nid;
         nid++) {
        for (size_t i = 0; i < json_array_size(paths); i++) {
            if (strcmp(text_at(json_array_get(paths, i), "local nid"), *nid) == 0)
                list = text_of("%s %s", list, *nid);
        }
    }
    return list;
}

Test(tools, bench_names_its_paths_and_says_when_they_are_tcp)
{
    process_await(ctl_start(nodes[2], WORDS("bench", "--serve")), "serving");
    struct process *bench = run_line(nodes[1], BENCH "0.2.0.1@efa");

    cr_expect_str_eq(rails_of(bench), " 0.1.0.1@efa");
    cr_expect_str_empty(process_errors(bench));

    bench = run_line(nodes[1], BENCH "127.1.0.2@tcp");
    cr_expect_str_eq(rails_of(bench), " 127.1.0.1@tcp");
    ASSERT_CONTAINS(process_errors(bench), "programs reach that node at 0.2.0.");

    AWAIT(strstr(output_of(nodes[1], WORDS("peer", "path", "127.1.0.2@tcp")), "spread over 2"));
    bench = run_line(nodes[1], BENCH "127.1.0.2@tcp --multi-rail");
    cr_expect_str_eq(rails_of(bench), " 0.1.0.0@efa 0.1.0.1@efa");
}

Test(tools, bench_says_when_it_falls_back)
{
    shell("ip rule add pref 1 dport 9880 unreachable");
    process_await(ctl_start(nodes[2], WORDS("bench", "--serve")), "serving");
    struct process *bench = run_line(nodes[1], BENCH "0.2.0.0@efa --multi-rail");

    cr_expect_str_eq(rails_of(bench), " 127.1.0.1@tcp");
    ASSERT_CONTAINS(process_errors(bench), "fell back to 127.1.0.1@tcp");
}

Test(tools, peer_path_does_not_call_failing_paths_a_spread)
{
    must_run(nodes[1], "set tcp_fallback false");
    must_run(nodes[1], "set health_sensitivity 1000");
    shell("ip rule add pref 1 dport 9880 unreachable");
    must_run(nodes[1], "discover 127.1.0.2@tcp");
    run_line(nodes[1], "check --no-bandwidth 127.1.0.2");
    const char *text;

    AWAIT(strstr(text = output_of(nodes[1], WORDS("peer", "path", "127.1.0.2@tcp")), "failing"));
    cr_expect_null(strstr(text, "spread"), "%s", text);
    ASSERT_CONTAINS(text, "see 'check 127.1.0.2@tcp'");
}

Test(tools, a_user_can_follow_the_advice_of_peer_path)
{
    const char *text = process_output(run_as_user("peer path 127.1.0.2@tcp"), NULL);

    ASSERT_CONTAINS(text, "'discover 127.1.0.2@tcp'");
    process_expect(run_as_user("discover 127.1.0.2@tcp"), 0);
    ASSERT_CONTAINS(process_output(run_as_user("peer path 127.1.0.2@tcp"), NULL), "efa-first");
}

Test(tools, selftest_tells_a_user_what_it_needs)
{
    assert_fails(run_as_user("selftest 127.1.0.2@tcp"), 1, "a member of 'lustre_group'");
    assert_fails(run_as_user("selftest --serve"), 1, "a member of 'lustre_group'");
}
