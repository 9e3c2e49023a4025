#include "base/log.h"

#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <stdio.h>

TestSuite(log, .init = cr_redirect_stderr);

Test(log, text_from_others_cannot_forge_a_line)
{
    log_warning("peer said %s", "hello\nefalnetd: error: \x1b[2J");
    fflush(stderr);
    cr_assert_stderr_eq_str("efalnetd: warning: peer said hello\\x0aefalnetd: error: \\x1b[2J\n");
}

Test(log, a_flood_is_cut_to_five_lines_and_a_count)
{
    struct log_limit limit = {0};

    for (int i = 0; i < 100; i++)
        log_limited(&limit, SECOND + i * MILLISECOND, "%d", i);
    log_limited(&limit, 11 * SECOND, "later");
    fflush(stderr);
    cr_assert_stderr_eq_str("efalnetd: warning: 0\nefalnetd: warning: 1\nefalnetd: warning: 2\n"
                            "efalnetd: warning: 3\nefalnetd: warning: 4\n"
                            "efalnetd: warning: 95 warnings were left out\n"
                            "efalnetd: warning: later\n");
}
