/* The LND of 0@lo, for lnet_node_create(). */
#pragma once

#include "lnet/lnd.h"

extern const struct lnet_lnd lo_lnd;
