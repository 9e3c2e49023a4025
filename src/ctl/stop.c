/* The signals that end a command which runs until stopped. */
#include "ctl/ctl.h"

#include <signal.h>
#include <unistd.h>

/* A stuck reader or daemon must not keep us from stopping. */
#define STOP_SECONDS 3

static volatile sig_atomic_t stopping;

static void on_signal(int number)
{
    (void)number;
    stopping = 1;
    alarm(STOP_SECONDS);
}

void catch_stop_and_say(const char *word)
{
    /* A second signal ends the program at once. */
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    fprintf(stderr, "%s\n", word);
}

bool stop_requested(void)
{
    return stopping;
}
