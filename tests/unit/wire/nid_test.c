#include "base/common.h"
#include "support.h"
#include "wire/nid_pattern.h"

#include <criterion/criterion.h>

Test(nid, text_reads_and_prints_in_the_usual_form)
{
    static const char *const cases[][2] = {
        {"10.0.0.1@tcp", "10.0.0.1@tcp"},
        {"10.0.0.1", "10.0.0.1@tcp"},
        {"10.0.0.1@tcp0", "10.0.0.1@tcp"},
        {"10.0.0.1@o2ib65535", "10.0.0.1@o2ib65535"},
        {"23.4.79.0@efa1", "23.4.79.0@efa1"},
        {"2001:0DB8:0::1@tcp", "2001:db8::1@tcp"},
        {"ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255@efa65535",
         "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff@efa65535"},
        {"0@lo", "0@lo"},
        {"7@lo", "0@lo"},
        {"0x10@kfi3", "16@kfi3"},
        {"4294967295@bxi3f", "4294967295@bxi3f"},
        {"<?>", "<?>"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct nid nid = nid_of(cases[i][0]);

        cr_expect_str_eq(nid_text(&nid).text, cases[i][1]);
    }
}

Test(nid, bad_text_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {
        {"", "IPv4"},
        {"@tcp", "IPv4"},
        {"10.0.0@tcp", "IPv4"},
        {"10.0.0.256@tcp", "IPv4"},
        {"10.0.0.1.5@tcp", "IPv4"},
        {" 10.0.0.1@tcp", "IPv4"},
        {"[::1]@tcp", "IPv4"},
        {"10.0.0.1@", "known type"},
        {"10.0.0.1@tcpx", "known type"},
        {"10.0.0.1@TCP", "known type, such as tcp or efa in lower case"},
        {"10.0.0.1@tcp65536", "65535"},
        {"10.0.0.1@tcp18446744073709551617", "65535"},
        {"10.0.0.1@tcp-0", "65535"},
        {"10.0.0.1@tcp@tcp", "65535"},
        {"0@lo1", "no number"},
        {"4294967296@gni", "32-bit"},
        {"-1@gni", "32-bit"},
        {"1111:1111:1111:1111:1111:1111:1111:1111:1111:1111@tcp", "too long"},
    };
    struct nid nid;

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        expect_fault(nid_parse(cases[i][0], &nid), cases[i][1]);
}

Test(nid, the_small_form_is_the_kernels)
{
    static const struct {
        uint64_t small;
        const char *text;
    } cases[] = {
        {0x000200000a000001, "10.0.0.1@tcp"},
        {0x0012010217044f00, "23.4.79.0@efa258"},
        {0x0009000000000000, "0@lo"},
        {0x00110003000000ab, "ab@<17:3>"},
        {UINT64_MAX, "<?>"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct nid nid = nid_from_small(cases[i].small);

        cr_expect_str_eq(nid_text(&nid).text, cases[i].text);
        cr_expect_eq(nid_to_small(&nid), cases[i].small);
    }
}

Test(pattern, matches_what_it_names_and_no_more)
{
    static const char *const cases[][3] = {
        /* a pattern, a NID in it, and a NID beside it */
        {"efa", "5::1@efa", "1.2.3.4@efa1"},
        {"tcp1", "1.2.3.4@tcp1", "1.2.3.4@tcp"},
        {"tcp*", "::1@tcp65535", "1.2.3.4@efa"},
        {"tcp[1,300-400/50]", "1.2.3.4@tcp350", "1.2.3.4@tcp351"},
        {"*@tcp", "::1@tcp", "::1@tcp1"},
        {"10.0.0.1@tcp", "10.0.0.1@tcp", "10.0.0.0@tcp"},
        {"10.0.[1-4].*@tcp", "10.0.4.255@tcp", "10.0.5.0@tcp"},
        {"10.0.1.[2-254/2]@tcp*", "10.0.1.254@tcp7", "10.0.1.3@tcp7"},
        {"*.*.*.*@tcp", "1.2.3.4@tcp", "102:304::@tcp"},
        {"10.0.16.9/20@tcp", "10.0.31.255@tcp", "10.0.32.0@tcp"},
        {"0.0.0.0/0@tcp", "255.0.0.1@tcp", "::1@tcp"},
        {"2001:db8::1@tcp[0-1]", "2001:db8::1@tcp", "2001:db8::2@tcp"},
        {"2001:db8::/33@tcp", "2001:db8:7fff::9@tcp", "2001:db8:8000::@tcp"},
        {"12@gni", "12@gni", "13@gni"},
        {"[250-300,70000]@gni", "256@gni", "249@gni"},
        {"[0x100-0X1ff/16]@kfi*", "272@kfi2", "273@kfi2"},
        {"[1-4294967295/4294967294]@kfi", "4294967295@kfi", "0@kfi"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct nid inside = nid_of(cases[i][1]);
        struct nid outside = nid_of(cases[i][2]);
        struct nid_pattern pattern;

        cr_assert_null(nid_pattern_parse(cases[i][0], &pattern), "%s", cases[i][0]);
        cr_expect_str_eq(pattern.text, cases[i][0]);
        cr_expect_eq(nid_pattern_is_net(&pattern), i < 4, "%s", cases[i][0]);
        cr_expect(nid_pattern_matches(&pattern, &inside), "%s", cases[i][0]);
        cr_expect_not(nid_pattern_matches(&pattern, &outside), "%s", cases[i][0]);
    }
}

Test(pattern, bad_text_is_refused_and_sets_nothing)
{
    static const char *const cases[][2] = {
        {"", "known type"},
        {"10.0.0.1", "needs its network"},
        {"tcp[", "65535"},
        {"tcp65536", "65535"},
        {"10.0.*@tcp", "four fields"},
        {"10.0.0.[5-1]@tcp", "four fields"},
        {"10.0.0.[1-5/0]@tcp", "four fields"},
        {"10.0.0.[256]@tcp", "four fields"},
        {"10.0.0.[]@tcp", "four fields"},
        {"1.1.1.[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]@tcp", "32"},
        {"1.0.0.[2]@kfi", "32-bit number"},
        {"[1-4294967296]@gni", "32-bit number"},
        {"[0-1]@lo", "only address"},
        {"10.0.0.0/33@tcp", "prefix"},
        {"10.0.0.0/8x@tcp", "prefix"},
    };
    struct nid_pattern pattern = {0};
    char long_text[129] = "";

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        expect_fault(nid_pattern_parse(cases[i][0], &pattern), cases[i][1]);
    expect_fault(nid_pattern_parse(memset(long_text, '1', 128), &pattern), "127");
    cr_expect_not(nid_pattern_is_set(&pattern));
    cr_expect_not(nid_pattern_matches(&pattern, &(struct nid){0}));
}
