#include "base/log.h"

#define SD_JOURNAL_SUPPRESS_LOCATION

#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <systemd/sd-journal.h>
#include <unistd.h>

TestSuite(log, .init = cr_redirect_stderr);

/* The fields of the last entry, each followed by a newline. */
static char entry[8192];
static int journal_status;

/* In place of libsystemd's, so that no test writes to the machine's journal. */
int sd_journal_sendv(const struct iovec *iov, int n)
{
    char *end = entry;

    for (int i = 0; i < n; i++)
        end += sprintf(end, "%.*s\n", (int)iov[i].iov_len, (const char *)iov[i].iov_base);
    return journal_status;
}

static void name_journal_stream(int descriptor)
{
    struct stat status;
    char text[48];

    cr_assert_eq(fstat(descriptor, &status), 0);
    snprintf(text, sizeof text, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    setenv("JOURNAL_STREAM", text, 1);
}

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

Test(log, the_journal_gets_fields_and_standard_error_nothing)
{
    const struct log_origin origin = {"../src/lnd/tcp/peer.c", "complain", 29};

    name_journal_stream(STDERR_FILENO);
    log_from(origin, LOG_LEVEL_WARNING, "10.0.0.1@tcp to %s: %s", "fe80::1@efa2", "no\nPRIORITY=0");
    cr_assert_str_eq(entry, "MESSAGE=10.0.0.1@tcp to fe80::1@efa2: no\\x0aPRIORITY=0\n"
                            "PRIORITY=4\nSYSLOG_IDENTIFIER=efalnetd\n"
                            "CODE_FILE=../src/lnd/tcp/peer.c\nCODE_LINE=29\nCODE_FUNC=complain\n"
                            "EFALNET_COMPONENT=tcp\n"
                            "EFALNET_NID=10.0.0.1@tcp\nEFALNET_NID=fe80::1@efa2\n");
    log_from((struct log_origin){"../src/control/fault/commands.c", "add", 1}, LOG_LEVEL_INFO, "-");
    cr_assert(strstr(entry, "\nEFALNET_COMPONENT=control\n"), "%s", entry);
    log_error("@ a@ @b alice@host (0@lo)");
    cr_assert(strstr(entry, "\nPRIORITY=3\n"), "%s", entry);
    cr_assert(strstr(entry, "\nEFALNET_COMPONENT=base\nEFALNET_NID=0@lo\n"), "%s", entry);
    fflush(stderr);
    cr_assert_stderr_eq_str("");
}

Test(log, the_component_is_the_layer_or_the_lnd)
{
    static const char *const cases[][2] = {
        {"../src/lnet/core/node.c", "COMPONENT=lnet\n"},
        {"../src/lnd/efa/frames/put.c", "COMPONENT=efa\n"},
        {"/usr/src/x/efalnetd/main.c", "COMPONENT=efalnetd\n"},
    };

    name_journal_stream(STDERR_FILENO);
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        log_from((struct log_origin){cases[i][0], "f", 1}, LOG_LEVEL_INFO, "text");
        cr_assert(strstr(entry, cases[i][1]), "%s", entry);
    }
}

Test(log, the_longest_line_with_the_most_nids_reaches_the_journal)
{
    char text[2000] = "";

    memset(text, '\n', sizeof text - 1);
    for (size_t i = 0; i < 100; i++)
        text[i] = "0@lo "[i % 5];
    name_journal_stream(STDERR_FILENO);
    log_info("%s", text);
    cr_assert_eq(strcspn(entry, "\n"), strlen("MESSAGE=") + 100 + (1023 - 100) * strlen("\\x0a"));
    cr_assert(strstr(entry, "\nPRIORITY=6\n"));
}

Test(log, standard_error_is_used_if_the_journal_is_another_descriptor)
{
    int other[2];

    cr_assert_eq(pipe(other), 0);
    name_journal_stream(other[0]);
    log_info("inherited");
    cr_assert_str_empty(entry);
    fflush(stderr);
    cr_assert_stderr_eq_str("efalnetd: inherited\n");
}

Test(log, standard_error_is_used_if_the_journal_refuses_a_line)
{
    name_journal_stream(STDERR_FILENO);
    journal_status = -ENOBUFS;
    log_info("refused");
    fflush(stderr);
    cr_assert_stderr_eq_str("efalnetd: refused\n");
}
