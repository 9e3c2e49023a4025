/* The RCU wrapper's annotations must clear what is right, and hide nothing that is wrong. */
#include <criterion/criterion.h>
#include <stdio.h>

static char report[16384];

static int run(const char *mistake)
{
    char command[4096];

    snprintf(command, sizeof command, "TSAN_OPTIONS=halt_on_error=1 '%s' %s 2>&1", RACE_PATH,
             mistake);
    FILE *output = popen(command, "r");
    cr_assert_not_null(output);
    report[fread(report, 1, sizeof report - 1, output)] = '\0';
    return pclose(output);
}

static void check_caught(const char *mistake)
{
    cr_assert_neq(run(mistake), 0);
    cr_assert_not_null(strstr(report, "ThreadSanitizer: data race"), "%s", report);
}

Test(race, right_use_is_clean)
{
    cr_assert_eq(run(""), 0, "%s", report);
}

Test(race, a_write_after_publishing_is_caught)
{
    check_caught("write-after-add");
}

Test(race, a_write_after_handing_over_is_caught)
{
    check_caught("write-after-push");
}

Test(race, reuse_before_the_grace_period_is_caught)
{
    check_caught("reuse-before-grace");
}
