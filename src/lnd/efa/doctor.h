/* The check of the /16 rule, which the doctor's checks of a peer share. */
#pragma once

#include "lnd/common/doctor.h"

/* Fails the check if `small` would be looked for elsewhere than at `at`. Returns whether it did. */
bool check_small_nid(struct report *report, const struct nid *own, const struct nid *small,
                     const struct nid *at);
