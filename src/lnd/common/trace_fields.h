/* The fields of a decoded trace record. 64-bit values are text, so that no reader rounds them. */
#pragma once

#include <inttypes.h>
#include <jansson.h>

static inline void set_text(json_t *fields, const char *key, const char *text)
{
    json_object_set_new(fields, key, json_string(text));
}

static inline void set_number(json_t *fields, const char *key, int64_t number)
{
    json_object_set_new(fields, key, json_integer(number));
}

static inline void set_hex(json_t *fields, const char *key, uint64_t number)
{
    json_object_set_new(fields, key, json_sprintf("0x%" PRIx64, number));
}

static inline void set_epoch(json_t *fields, const char *key, uint64_t epoch)
{
    json_object_set_new(fields, key, json_sprintf("%" PRIu64, epoch));
}
