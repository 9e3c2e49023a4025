/*
 * Preloaded into the steady daemon, to put the size of its heap on the board. The kernel's figures
 * cannot tell a small leak from memory that malloc() keeps after a busy moment.
 */
#include "board.h"

#include <err.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void *report(void *argument)
{
    struct board *board = argument;

    for (;; usleep(BEAT_MS * 1000)) {
        if (atomic_load(&board->heap_bytes) == 0) {
            struct mallinfo2 heap = mallinfo2();

            atomic_store(&board->heap_bytes, heap.uordblks + heap.hblkhd);
        }
    }
    return NULL;
}

__attribute__((constructor)) static void start(void)
{
    const char *path = getenv("SOAK_BOARD");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *board = mmap(NULL, sizeof(struct board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    sigset_t all;
    sigset_t before;
    pthread_t thread;

    sigfillset(&all); /* signals are for the daemon's own threads */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (board == MAP_FAILED || pthread_create(&thread, NULL, report, board) != 0)
        errx(EXIT_FAILURE, "cannot report to $SOAK_BOARD");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    close(file);
}
