/* The command line that all commands share. */
#include "support.h"

TestSuite(usage, .fini = daemons_stop);

Test(usage, a_name_is_followed_as_far_as_it_goes)
{
    const struct {
        const char *const *words;
        const char *cause;
    } cases[] = {
        {WORDS("fault"), "'fault' needs one of its own commands, as in 'fault show'"},
        {WORDS("fault", "delay"),
         "'fault delay' needs one of its own commands, as in 'fault delay add'; see 'efalnetctl "
         "fault delay --help'"},
        {WORDS("fault", "delay", "ad"),
         "'fault delay ad' is not a command; did you mean 'fault delay add'?"},
        {WORDS("stats", "shwo", "now"),
         "'stats shwo' is not a command; did you mean 'stats show'?"},
        {WORDS("stats", "everything"),
         "'stats everything' is not a command; see 'efalnetctl stats --help'"},
        {WORDS("net", "ad", "--if", "eth0"), "did you mean 'net add'?"},
        {WORDS("peer", "add", "--prim-nid=1@gni"), "did you mean --prim_nid?"},
        {WORDS("status", "--json=1"), "--json takes no value"},
        {WORDS("stat"), "'stat' is not a command; did you mean 'stats'?"},
    };
    const struct daemon *absent = daemon_prepare((struct daemon_options){0});

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_fails(ctl_start(absent, cases[i].words), 2, cases[i].cause);
    const char *help = output_of(absent, WORDS("fault", "delay", "--help"));

    cr_assert_eq(occurrences(help, "\n  fault "), 4, "%s", help);
    cr_assert_eq(occurrences(help, "\n  fault delay "), 4, "%s", help);
    cr_assert_str_eq(output_of(absent, WORDS("help", "fault", "delay")), help);
    cr_assert_str_eq(output_of(absent, WORDS("fault", "delay", "help")), help);
    ASSERT_CONTAINS(output_of(absent, WORDS("help", "ping")), "Usage: efalnetctl ping");
}

/* JSON has no room for it, and the request would mean something else without it. */
Test(usage, a_value_that_is_not_utf8_is_refused_and_not_left_out)
{
    const char *const *const commands[] = {
        WORDS("peer", "del", "--prim_nid", tcp_nid(2), "--nid", "\xff"),
        WORDS("net", "set", "--net", "tcp", "--credits", "\xff"),
        WORDS("net", "add", "--ip2net", "tcp(\xff)"),
        WORDS("fault", "drop", "add", "-s*", "-d*", "-r1", "-m\xff", "-mPUT"),
    };

    a = node_start((struct node){WORDS(tcp_at(1)),
                                 .sections = text_of("peer: [{primary nid: '%s'}]", tcp_nid(2))});
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        assert_fails(ctl_start(a, commands[i]), 2, "takes text in UTF-8");
    cr_assert_eq(json_array_size(node_peers(a)), 1);

    /* A file's name may be any bytes. */
    process_expect(ctl_run(a, WORDS("trace", "--count", "0", "-w", scratch_path("\xff"))), 0);
    output_of(a, WORDS("import", scratch_write("\xfe", "global: {retry_count: 1}", 24)));
    cr_assert_eq(number_at(ctl_json(a, WORDS("global", "show")), "global/retry_count"), 1);
}

Test(usage, lnetctls_numbers_may_be_octal_and_seconds_keep_their_milliseconds)
{
    a = daemon_start((struct daemon_options){0});
    output_of(a, WORDS("fault", "delay", "add", "-s*", "-d*", "-p012", "-i1.003", "-l1.001"));
    json_t *rule = json_at(ctl_json(a, WORDS("fault", "show")), "fault/0");

    cr_expect_eq(number_at(rule, "fa_ptl_mask"), 1 << 10);
    cr_expect_eq(json_real_value(json_at(rule, "la_latency")), 1.001);
    cr_expect_eq(json_real_value(json_at(rule, "la_interval")), 1.003);
}
