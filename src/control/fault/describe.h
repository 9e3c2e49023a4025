/* A fault rule and its counters. Drop and delay rules have lnetctl's keys, and then ours. */
#pragma once

#include "config/fault_rule.h"
#include "lnet/diag/fault.h"

enum fault_kind fault_kind_of(const struct lnet_fault *fault);

/* NULL without memory. */
json_t *fault_describe(const struct lnet_fault *fault);
