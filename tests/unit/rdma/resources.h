/* The memory and descriptors that the code under test takes, seen by the linker's --wrap. */
#pragma once

#include <stdbool.h>

/* Of this thread. */
extern _Thread_local unsigned allocations;

/* Lets so many more of this thread's requests for a resource succeed, and fails the next one. */
void resources_fail_after(int successes);

/* Ends that, and returns whether a request has failed. */
bool resources_have_failed(void);

/*
 * The second aborts if a mapping or a descriptor is left that was made after the first. It counts
 * only close-on-exec descriptors, so a test need not close its own sockets.
 */
void resources_note(void);
void resources_check(void);
