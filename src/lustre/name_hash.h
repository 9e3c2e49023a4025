/* Which stripe of a directory holds a name. */
#pragma once

#include <stdint.h>

/* `type` is the low half of the layout's hash field. Returns -1 if the stripe is not known. */
int name_stripe(const char *name, uint32_t type, uint32_t count);
