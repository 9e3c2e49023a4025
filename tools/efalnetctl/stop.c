/* The signals that end a command before its time, or one that runs until stopped. */
#include "efalnetctl/ctl.h"

#include <signal.h>
#include <unistd.h>

/* A stuck reader or daemon must not keep us from stopping. */
#define STOP_SECONDS 3

static volatile sig_atomic_t stopping;

static void on_signal(int number)
{
    (void)number;
    stopping = 1;
}

static void on_signal_with_deadline(int number)
{
    on_signal(number);
    alarm(STOP_SECONDS);
}

/* The same signal a second time ends the program at once. */
static void catch_once(int number, void (*handler)(int))
{
    const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(number, &action, NULL);
}

void catch_stop_and_say(const char *word)
{
    catch_once(SIGINT, on_signal_with_deadline);
    catch_once(SIGTERM, on_signal_with_deadline);
    fprintf(stderr, "%s\n", word);
}

void catch_stop_to_clean_up(void)
{
    catch_once(SIGINT, on_signal);
    catch_once(SIGTERM, on_signal);
    catch_once(SIGHUP, on_signal);
    signal(SIGPIPE, SIG_IGN);
}

bool stop_requested(void)
{
    return stopping;
}
