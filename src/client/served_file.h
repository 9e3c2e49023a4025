/* The file behind an offer. A large one is read as GETs ask for it, into a few buffers. */
#pragma once

#include "client/handle.h"

#include <sys/stat.h>

#define SERVED_FILE_BUFFERS 64U

struct served_file {
    struct efalnet *net;
    int fd;
    struct stat at_open;
    char *buffers;                         /* of EFALNET_MTU bytes each */
    uint64_t tickets[SERVED_FILE_BUFFERS]; /* of the GET that each buffer answers; 0 if free */
    struct efalnet_nid readers[SERVED_FILE_BUFFERS]; /* the initiators of those */
    uint32_t buffers_used;
    struct fifo demands; /* the GETs that wait for a buffer */
    uint32_t restarts;   /* the handle's, when those tickets were given */
    int failure;         /* once set, every GET is refused */
};

/* Duplicates `fd`. Close the file also if this fails. */
int served_file_open(struct served_file *file, struct efalnet *net, int fd);
void served_file_close(struct served_file *file);

/* Returns 0, or sets and returns `failure`, which is -ESTALE if the file has changed. */
int served_file_read(struct served_file *file, char *data, size_t length, uint64_t position);

/* Sets efalnet_error() for `failure`, and returns that. */
int served_file_fail(const struct served_file *file);

/* Takes an event of the file's on-demand entry. */
void served_file_take(struct served_file *file, const struct efalnet_event *event);
