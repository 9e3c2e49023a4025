/* A regular file's layout: which object holds each of its bytes. */
#pragma once

#include "base/error.h"
#include "lustre/message.h"

#define OBJECT_ID_SIZE 16U

enum component_kind {
    COMPONENT_EMPTY, /* it has no objects yet, and reads as zeros */
    COMPONENT_ON_OSTS,
    COMPONENT_ON_MDT,
};

/* One range of a file, striped over its own objects. */
struct component {
    enum component_kind kind;
    uint64_t start, end;
    uint32_t stripe_size, stripe_count;
    const uint8_t *objects; /* in the bytes that were parsed */
};

/* A complete copy of the file. Its components follow each other from offset 0. */
struct mirror {
    const struct component *components;
    size_t count;
};

/* Only mirrors that are up to date, and at least one. */
struct layout {
    struct mirror *mirrors;
    size_t mirror_count;
    struct component *components;
};

enum layout_state {
    LAYOUT_WRITABLE,
    LAYOUT_READ_ONLY, /* its mirrors are in sync, and a write must first change it */
    LAYOUT_RELEASED,
    LAYOUT_FOREIGN, /* of a file or a directory whose contents are outside Lustre */
};

enum layout_state layout_state(struct span bytes);

/* Refuses what it does not know with -EOPNOTSUPP, and a released file with -ENODATA. */
int layout_parse(struct layout *layout, struct span bytes, struct error *error);
void layout_free(struct layout *layout);

const uint8_t *component_object_id(const struct component *component, uint32_t stripe);
uint32_t component_ost(const struct component *component, uint32_t stripe);

/* Bytes that follow each other both in the file and in one object. */
struct extent {
    uint32_t stripe;
    uint64_t offset; /* in the object */
    uint64_t length;
};

/* The longest extent that begins at `offset` in the file. */
struct extent component_map(const struct component *component, uint64_t offset);

/* The size of the file, if this object holds its last byte. Above INT64_MAX if that cannot be. */
uint64_t component_file_size(const struct component *component, uint32_t stripe,
                             uint64_t object_size);
