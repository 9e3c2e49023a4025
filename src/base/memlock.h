/* How much memory this process may pin. `efalnetctl doctor` asks it of the daemon, or of itself. */
#pragma once

#include <stdint.h>

#define MEMLOCK_UNLIMITED INT64_C(-1)

/* The hard limit in bytes, to which the daemon raises itself. CAP_IPC_LOCK lifts it. */
int64_t memlock_limit(void);

/* What counts against the limit now. */
int64_t memlock_pinned(void);
