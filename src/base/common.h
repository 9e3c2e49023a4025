/* Macros and types that all parts use. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN and MAX */

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
/* NOINLINE keeps a function out of its hot callers. COLD also marks it as rarely called. */
#define NOINLINE __attribute__((noinline))
#define COLD __attribute__((noinline, cold))
/* For per-message loops: inlines every callee that is not NOINLINE or COLD. */
#define FLATTEN __attribute__((flatten))
/* A function that a build option may leave out. Its address is then NULL. */
#define OPTIONAL __attribute__((weak))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define CACHE_LINE 64

/* Times and durations are nanoseconds on the monotonic clock. */
typedef uint64_t nanos;
#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX
