#include "server/closer.h"

#include "base/interruption.h"
#include "base/list.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* A signal ends a socket's lingering. */
#define INTERRUPTION_INTERVAL (200 * MICROSECOND)

struct job {
    struct cds_list_head node;
    int descriptor;
    bool is_connection;
};

struct closer {
    pthread_mutex_t lock;
    struct cds_list_head jobs;
    unsigned pending;
    bool has_thread;
    bool released;
};

/*
 * Returns whether a shut-down connection had a packet. An empty packet reads like the end of the
 * stream, but SO_PASSCRED gives it ancillary data. A reset is reported once, first.
 */
static bool receive_packet(int socket, int flags)
{
    struct msghdr packet = {0};

    while (recvmsg(socket, &packet, flags | MSG_DONTWAIT) < 0 && errno == ECONNRESET)
        continue;
    return packet.msg_flags & MSG_CTRUNC;
}

bool connection_shut(int socket)
{
    shutdown(socket, SHUT_RDWR);
    setsockopt(socket, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
    return !receive_packet(socket, MSG_PEEK);
}

static void work(struct closer *closer)
{
    struct cds_list_head *node;

    pthread_mutex_lock(&closer->lock);
    while ((node = list_pop(&closer->jobs))) {
        struct job *job = CONTAINER_OF(node, struct job, node);

        pthread_mutex_unlock(&closer->lock);
        /* Not left to close(), since a worker's epoll may hold the socket's last reference. */
        while (job->is_connection && receive_packet(job->descriptor, 0))
            continue;
        close(job->descriptor);
        free(job);
        pthread_mutex_lock(&closer->lock);
        closer->pending--;
    }
    bool released = closer->released;

    closer->has_thread = false;
    pthread_mutex_unlock(&closer->lock);
    if (released) {
        pthread_mutex_destroy(&closer->lock);
        free(closer);
    }
}

static void *thread_main(void *closer)
{
    struct interruption interruption;
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    interruption_start(&interruption, INTERRUPTION_INTERVAL);
    work(closer);
    interruption_stop(&interruption);
    return NULL;
}

static void add_job(struct closer *closer, int descriptor, bool is_connection)
{
    struct job *job = malloc(sizeof *job);
    pthread_t thread;

    if (!job) {
        close(descriptor);
        return;
    }
    *job = (struct job){.descriptor = descriptor, .is_connection = is_connection};
    pthread_mutex_lock(&closer->lock);
    cds_list_add_tail(&job->node, &closer->jobs);
    closer->pending++;
    /* If no thread can be had, the next job tries again. */
    if (!closer->has_thread && pthread_create(&thread, NULL, thread_main, closer) == 0) {
        pthread_detach(thread);
        closer->has_thread = true;
    }
    pthread_mutex_unlock(&closer->lock);
}

void closer_take(struct closer *closer, int descriptor)
{
    add_job(closer, descriptor, false);
}

void closer_take_connection(struct closer *closer, int socket)
{
    add_job(closer, socket, true);
}

unsigned closer_pending(struct closer *closer)
{
    pthread_mutex_lock(&closer->lock);
    unsigned pending = closer->pending;

    pthread_mutex_unlock(&closer->lock);
    return pending;
}

struct closer *closer_create(void)
{
    struct closer *closer = calloc(1, sizeof *closer);

    if (closer) {
        pthread_mutex_init(&closer->lock, NULL);
        CDS_INIT_LIST_HEAD(&closer->jobs);
    }
    return closer;
}

void closer_release(struct closer *closer)
{
    if (!closer)
        return;
    pthread_mutex_lock(&closer->lock);
    bool has_thread = closer->has_thread;

    closer->released = true;
    pthread_mutex_unlock(&closer->lock);
    if (!has_thread)
        work(closer);
}
