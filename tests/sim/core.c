#include "core.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#define AGENDA_MAX 8192U
#define ENDLESS_CPU_SECONDS 20

struct appointment {
    nanos due;
    uint64_t order;
    void (*run)(void *);
    void *argument;
};

struct simulation sim;

const char *const tally_names[TALLIES] = {
    [TALLY_SUCCESSES] = "operations that succeeded",
    [TALLY_FAILURES] = "operations that failed",
    [TALLY_TIME_OUTS] = "of those, by a time-out",
    [TALLY_FRAMES] = "frames",
    [TALLY_READS] = "READs",
    [TALLY_OVERTAKEN] = "completions overtaken by their answer",
    [TALLY_BOUNCES] = "frames that met a busy receiver",
    [TALLY_DEVICE_ERRORS] = "other failed SENDs and READs",
    [TALLY_STRAGGLERS] = "frames that outlived their sender",
    [TALLY_REVOCATIONS] = "descriptors ended by revoking their key",
    [TALLY_RESTARTS] = "nodes restarted",
    [TALLY_KILLS] = "clients killed",
    [TALLY_DELETIONS] = "interfaces deleted",
    [TALLY_FORGOTTEN] = "peers deleted",
    [TALLY_FAULT_RULES] = "fault rules added",
    [TALLY_CONNECTIONS] = "TCP connections",
    [TALLY_SEGMENTS] = "TCP segments",
    [TALLY_FULL_WINDOWS] = "TCP segments that met a full receiver",
    [TALLY_RESETS] = "TCP connections reset",
    [TALLY_WRITES] = "pieces of RDMA WRITEs",
    [TALLY_FORWARDED] = "messages forwarded",
    [TALLY_BUFFER_WAITS] = "waits for a router buffer",
    [TALLY_RING_EVENTS] = "events through the server",
};

static struct appointment agenda[AGENDA_MAX]; /* a binary heap */
static unsigned agenda_length;
static uint64_t appointments_made;

/* Written ahead, since a signal handler may not format it. */
static char replay_hint[128];
static size_t replay_hint_length;
static volatile sig_atomic_t seed_is_new;

void sim_begin(uint64_t seed)
{
    sim.seed = seed;
    sim.now = SIM_START;
    sim.random.state = random_mix(seed);
    agenda_length = 0;
    seed_is_new = true;
    replay_hint_length = (size_t)snprintf(
        replay_hint, sizeof replay_hint,
        "seed %" PRIu64 " failed; replay it with: simulate --trace %" PRIu64 "\n", seed, seed);
}

static void print_line(FILE *stream, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

static void print_line(FILE *stream, const char *format, va_list arguments)
{
    nanos time = sim.now - SIM_START;

    fprintf(stream, "%4" PRIu64 ".%06" PRIu64 " ", time / SECOND, time % SECOND / MICROSECOND);
    vfprintf(stream, format, arguments);
    fputc('\n', stream);
}

void sim_trace(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_line(sim.trace, format, arguments);
    va_end(arguments);
}

void sim_fail(const char *format, ...)
{
    va_list arguments;

    fflush(NULL);
    va_start(arguments, format);
    print_line(stderr, format, arguments);
    va_end(arguments);
    fputs(replay_hint, stderr);
    _exit(EXIT_FAILURE);
}

static void crashed(int number)
{
    (void)!write(STDERR_FILENO, replay_hint, replay_hint_length);
    signal(number, SIG_DFL);
    raise(number);
}

static void check_progress(int number)
{
    if (!seed_is_new)
        crashed(number);
    seed_is_new = false;
}

void sim_catch_crashes(void)
{
    const struct timeval interval = {.tv_sec = ENDLESS_CPU_SECONDS};

    signal(SIGABRT, crashed);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* they report, then abort */
    signal(SIGSEGV, crashed);
    signal(SIGBUS, crashed);
    signal(SIGFPE, crashed);
#endif
    signal(SIGVTALRM, check_progress);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){interval, interval}, NULL);
}

static bool is_before(const struct appointment *a, const struct appointment *b)
{
    return a->due != b->due ? a->due < b->due : a->order < b->order;
}

void sim_after(nanos delay, void (*run)(void *), void *argument)
{
    const struct appointment added = {sim.now + delay, appointments_made++, run, argument};
    unsigned at = agenda_length++;

    CHECK(at < AGENDA_MAX, "the agenda is full");
    for (; at && is_before(&added, &agenda[(at - 1) / 2]); at = (at - 1) / 2)
        agenda[at] = agenda[(at - 1) / 2];
    agenda[at] = added;
}

nanos sim_next_due(void)
{
    return agenda_length ? agenda[0].due : NEVER;
}

void sim_run_next(void)
{
    const struct appointment next = agenda[0];
    const struct appointment last = agenda[--agenda_length];
    unsigned at = 0;

    for (unsigned child = 1; child < agenda_length; at = child, child = 2 * at + 1) {
        child += child + 1 < agenda_length && is_before(&agenda[child + 1], &agenda[child]);
        if (!is_before(&agenda[child], &last))
            break;
        agenda[at] = agenda[child];
    }
    agenda[at] = last;
    sim.now = next.due;
    next.run(next.argument);
}
