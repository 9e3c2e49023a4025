#include "base/interruption.h"

#include "base/clock.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define INTERRUPTION SIGURG /* nobody else has a use for it */

static void be_interrupted(int signal)
{
    (void)signal;
}

static void install_handler(void)
{
    sigaction(INTERRUPTION, &(struct sigaction){.sa_handler = be_interrupted}, NULL);
}

void interruption_start(struct interruption *interruption, nanos interval)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const struct timespec period = timespec_of(interval);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = INTERRUPTION};
    sigset_t signals;

    pthread_once(&once, install_handler);
    sigemptyset(&signals);
    sigaddset(&signals, INTERRUPTION);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    event._sigev_un._tid = gettid(); /* older glibc has no other name for it */
    interruption->has_timer = timer_create(CLOCK_MONOTONIC, &event, &interruption->timer) == 0;
    if (interruption->has_timer)
        timer_settime(interruption->timer, 0, &(struct itimerspec){period, period}, NULL);
}

void interruption_stop(struct interruption *interruption)
{
    int cause = errno;

    if (interruption->has_timer)
        timer_delete(interruption->timer);
    errno = cause;
}
