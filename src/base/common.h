/* Small things that every part of the daemon needs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN and MAX */

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
/* Kept out of its callers, so that their usual way stays short; and seldom called at all. */
#define NOINLINE __attribute__((noinline))
#define COLD __attribute__((noinline, cold))
/* A loop over messages. All that it calls is compiled into it, unless that is APART or COLD. */
#define FLATTEN __attribute__((flatten))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define CACHE_LINE 64

/* Times and durations are nanoseconds on the monotonic clock. */
typedef uint64_t nanos;
#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX
