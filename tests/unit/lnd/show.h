/* For the tests of what an LND shows to an operator. */
#pragma once

#include "lib/node.h"
#include "lnet/lnd.h"

#include <jansson.h>

static inline void assert_same_counters(struct lnet_connection_counters found,
                                        struct lnet_connection_counters wanted)
{
    cr_assert(memcmp(&found, &wanted, sizeof found) == 0,
              "sent %lu with %lu bytes, received %lu with %lu bytes, %u retries, %u errors",
              found.sent, found.sent_bytes, found.received, found.received_bytes, found.retries,
              found.errors);
}

/* How many messages of the first worker have left that phase. */
static inline uint64_t times_in(const struct node *subject, enum lnet_phase phase)
{
    uint64_t count = 0;

    for (unsigned size_class = 0; size_class < LNET_SIZE_CLASSES; size_class++)
        count += subject->lnet->workers->timings.phases[phase][size_class].count;
    return count;
}

/* `wanted` lists the fields as JSON does, without quotes and braces. */
static inline void assert_fields(const struct lnet_lnd *lnd, const void *bytes, size_t length,
                                 const char *wanted)
{
    json_t *fields = json_object();

    lnd->describe_frame(bytes, length, fields);
    char *text = json_dumps(fields, JSON_COMPACT | JSON_EMBED);
    char *end = text;

    for (const char *at = text; *at; at++)
        if (*at != '"')
            *end++ = *at;
    *end = '\0';
    cr_assert_str_eq(text, wanted);
    free(text);
    json_decref(fields);
}
