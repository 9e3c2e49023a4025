#include "lnet/tap.h"

void lnet_tap_record_frame(struct lnet_worker *worker, const struct lnet_ni *ni,
                           enum lnet_direction direction, const uint8_t *bytes, size_t length)
{
    (void)worker, (void)ni, (void)direction, (void)bytes, (void)length;
}

void lnet_tap_record_header(const struct lnet_link *link, enum lnet_direction direction,
                            const struct lnet_header *header)
{
    (void)link, (void)direction, (void)header;
}
