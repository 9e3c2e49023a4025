/* The list of LNDs, which the daemon and efalnetctl both link. */
#include "lnet/lnd_list.h"

#ifndef LND_LIST
#define LND_LIST "lnds.def"
#endif

#define LND(name) extern const struct lnet_lnd name##_lnd;
#include LND_LIST
#undef LND

#define LND(name) &name##_lnd,
const struct lnet_lnd *const lnds[] = {
#include LND_LIST
};
const size_t lnd_count = ARRAY_LENGTH(lnds);

_Static_assert(ARRAY_LENGTH(lnds) <= LNDS_MAX, "a configuration has room for each LND's settings");

size_t lnd_index(uint8_t net_type)
{
    size_t index = 0;

    while (index < lnd_count && lnds[index]->net_type != net_type)
        index++;
    return index;
}

const struct lnet_lnd *lnd_for(uint8_t net_type)
{
    size_t index = lnd_index(net_type);

    return index < lnd_count ? lnds[index] : NULL;
}

const struct lnet_lnd *lnd_fallback(void)
{
    for (size_t i = 0; i < lnd_count; i++)
        if (lnds[i]->fallback_key)
            return lnds[i];
    return NULL;
}
