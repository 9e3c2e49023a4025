/* What a test shares, through a mapped file, with the daemon that stingy.c is linked into. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define LEDGER_VARIABLE "STINGY_LEDGER"
#define STINGY_REFUSAL "stingy: refused "
#define STINGY_RETRY "stingy: starting again"

struct ledger {
    _Atomic int64_t countdown; /* the call that brings it to 0 fails */
    _Atomic int64_t held;      /* blocks of memory, mappings and verbs objects */
};
