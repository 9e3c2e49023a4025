#pragma once

#include "client/handle.h"

/* Gives the replies in flight a short time to leave, before the handle closes. */
void service_finish_replies(struct efalnet *net);
