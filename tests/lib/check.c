/* Waiting, and the small assertions. */
#include "harness.h"

#include "base/clock.h"

#include <string.h>
#include <unistd.h>

#define PAUSE_US 3000

int64_t clock_ms(void)
{
    return (int64_t)(monotonic_now() / MILLISECOND);
}

void pause_before(int64_t until, const char *condition, const char *file, int line)
{
    if (clock_ms() > until)
        cr_assert_fail("%s:%d: waited in vain for %s", file, line, condition);
    usleep(PAUSE_US);
}

void assert_contains(const char *text, const char *part, const char *file, int line)
{
    cr_assert_not_null(strstr(text, part), "%s:%d: no '%s' in:\n%s", file, line, part, text);
}

int64_t must(int64_t result, const char *call, const char *file, int line)
{
    if (result < 0)
        cr_assert_fail("%s:%d: %s: %s", file, line, call, efalnet_error());
    return result;
}

unsigned occurrences(const char *text, const char *part)
{
    unsigned count = 0;

    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}
