#include "support.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

TestSuite(top, .init = pair_start, .fini = daemons_stop);

static double real_at(json_t *root, const char *path)
{
    return json_real_value(json_at(root, path));
}

/* What the busiest peer's rates add up to, over the whole frames so far. */
static double bytes_sent(const struct process *top)
{
    char *rest = process_output(top, NULL);
    double bytes = 0;

    for (char *line; (line = strsep(&rest, "\n")) && rest;) {
        json_t *frame = json_at(json_parse(line), "top");
        double rate = real_at(frame, "peers/0/mib_sent_per_second");

        cr_assert_str_eq(text_at(frame, "peers/0/primary nid"), tcp_nid(2));
        cr_assert_eq(json_array_size(json_at(frame, "peers")), 1);
        cr_assert(rate >= 0 && rate == real_at(frame, "total/mib_sent_per_second"));
        bytes += rate * real_at(frame, "seconds") * 1048576;
    }
    return bytes;
}

Test(top, rates_add_up_to_what_was_sent_across_a_reset)
{
    pair_put();
    pair_put();
    struct process *top = ctl_start(a, WORDS("top", "--json", "--interval", "0.05"));

    process_await(top, "measuring");
    output_of(a, WORDS("stats", "reset"));
    pair_put();
    AWAIT(bytes_sent(top) > 99999);
    cr_assert_lt(bytes_sent(process_stop(top)), 101000);
}

/* The first frame in which bytes were sent, or NULL. */
static json_t *first_busy_frame(const struct process *top)
{
    char *rest = process_output(top, NULL);

    for (char *line; (line = strsep(&rest, "\n")) && rest;) {
        json_t *frame = json_at(json_parse(line), "top");

        if (real_at(frame, "total/mib_sent_per_second") > 0)
            return frame;
    }
    return NULL;
}

Test(top, the_busiest_peer_comes_first)
{
    pair_put();
    output_of(a, WORDS("ping", "0@lo"));
    struct process *top =
        process_await(ctl_start(a, WORDS("top", "--json", "--interval", "0.05")), "measuring");

    pair_put();
    AWAIT(first_busy_frame(top));
    json_t *frame = first_busy_frame(process_stop(top));

    cr_assert_str_eq(text_at(frame, "peers/0/primary nid"), tcp_nid(2));
    cr_assert_eq(json_array_size(json_at(frame, "peers")), 2);
}

Test(top, a_pipe_gets_plain_tables_until_the_daemon_goes)
{
    pair_put();
    struct process *counted = ctl_start(a, WORDS("top", "--count", "2", "--interval", "0.01"));
    const char *text = process_output(process_expect(counted, 0), NULL);

    cr_assert_eq(occurrences(text, " TX/S RX/S TX-MIB/S RX-MIB/S "), 2, "%s", text);
    cr_assert_eq(occurrences(text, text_of("\n%s ", tcp_nid(2))), 2, "%s", text);
    cr_assert_null(strchr(text, '\033'));

    struct process *top =
        process_await(ctl_start(a, WORDS("top", "--interval", "0.05")), "measuring");
    daemon_stop(a);
    ASSERT_CONTAINS(process_errors(process_expect(top, 1)), "efalnetctl: ");
}

Test(top, a_terminal_is_redrawn_with_the_rows_that_fit)
{
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    char *text = zeroed(4096);
    ssize_t length;

    pair_put();
    output_of(a, WORDS("ping", "0@lo"));
    cr_assert(terminal >= 0 && unlockpt(terminal) == 0);
    cr_assert_eq(ioctl(terminal, TIOCSWINSZ, &(struct winsize){.ws_row = 4, .ws_col = 80}), 0);
    process_expect(process_start((struct command){
                       .prefix = WORDS("sh", "-c", "exec \"$@\" >\"$0\"", ptsname(terminal)),
                       .words = WORDS(efalnetctl_path, "--socket", a->socket_path, "top", "--count",
                                      "2", "--interval", "0.01"),
                   }),
                   0);
    for (size_t used = 0; (length = read(terminal, text + used, 4095 - used)) > 0;)
        used += length;
    close(terminal);
    cr_assert_eq(occurrences(text, "\033[H\033[J"), 2, "%s", text);
    cr_assert_eq(occurrences(text, "\n"), 2 * 3, "%s", text);
}
