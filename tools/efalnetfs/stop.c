/* Stopping on a signal. A server whose client just vanishes holds a read's lock until it times out.
 */
#include "efalnetfs/efalnetfs.h"

#include <signal.h>
#include <unistd.h>

#define REQUEST_GRACE (2 * SECOND)
#define EXIT_SECONDS 10 /* for a stop that is stuck, as on a full pipe */

static struct {
    sigset_t signals;
    pthread_t thread;
    bool is_watching;
    _Atomic bool is_requested;
    pthread_mutex_t lock;
    void (*action)(void *);
    void *context;
} stop = {.lock = PTHREAD_MUTEX_INITIALIZER};

void stop_block_signals(void)
{
    sigemptyset(&stop.signals);
    sigaddset(&stop.signals, SIGINT);
    sigaddset(&stop.signals, SIGTERM);
    sigaddset(&stop.signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &stop.signals, NULL);
    signal(SIGPIPE, SIG_IGN);
}

static void *watch(void *ptlrpc)
{
    int number;

    sigwait(&stop.signals, &number);
    pthread_mutex_lock(&stop.lock);
    if (stop.is_watching) {
        alarm(EXIT_SECONDS);
        stop.is_requested = true;
        ptlrpc_stop_after(ptlrpc, REQUEST_GRACE);
        if (stop.action)
            stop.action(stop.context);
    }
    pthread_mutex_unlock(&stop.lock);
    return NULL;
}

void stop_watch(struct ptlrpc *ptlrpc)
{
    pthread_mutex_lock(&stop.lock);
    stop.is_watching = pthread_create(&stop.thread, NULL, watch, ptlrpc) == 0;
    if (!stop.is_watching)
        pthread_sigmask(SIG_UNBLOCK, &stop.signals, NULL);
    pthread_mutex_unlock(&stop.lock);
}

void stop_unwatch(void)
{
    pthread_mutex_lock(&stop.lock);
    bool was_watching = stop.is_watching;

    stop.is_watching = false;
    pthread_mutex_unlock(&stop.lock);
    if (was_watching) {
        pthread_kill(stop.thread, SIGHUP);
        pthread_join(stop.thread, NULL);
    }
}

bool stop_requested(void)
{
    return stop.is_requested;
}

void stop_set_action(void (*action)(void *), void *context)
{
    pthread_mutex_lock(&stop.lock);
    stop.action = action;
    stop.context = context;
    if (action && stop.is_requested)
        action(context);
    pthread_mutex_unlock(&stop.lock);
}
