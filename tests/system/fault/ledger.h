/* What a test shares, through a mapped file, with the daemon that failing_calls.c is linked into.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define LEDGER_VARIABLE "FAILING_LEDGER"
#define FAILING_REFUSAL "failing_calls: refused "
#define FAILING_RETRY "failing_calls: starting again"

struct ledger {
    _Atomic int64_t countdown; /* the call that brings it to 0 fails */
    _Atomic int64_t held;      /* blocks of memory, mappings and verbs objects */
};
