/* A portal is lazy while the caller or any inbox holds a reference to it. */
#pragma once

#include "client/handle.h"

int lazy_hold(struct efalnet *net, uint32_t portal);
int lazy_release(struct efalnet *net, uint32_t portal);
