/* How much memory this process may pin. The daemon and `efalnetctl doctor` both use it. */
#pragma once

#include <stdint.h>

#define MEMLOCK_UNLIMITED INT64_C(-1)

/* The hard RLIMIT_MEMLOCK in bytes, or MEMLOCK_UNLIMITED with CAP_IPC_LOCK. */
int64_t memlock_limit(void);

/* What counts against the limit now. */
int64_t memlock_pinned(void);
