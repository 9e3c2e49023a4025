#pragma once

#include "client/handle.h"

/* For efalnet_close(): frees all inboxes without telling the daemon. */
void inboxes_free(struct efalnet *net);

struct efalnet *inbox_handle(const struct efalnet_inbox *inbox);
bool inbox_is_empty(const struct efalnet_inbox *inbox);

/* Waits for the oldest message. Its data stays in place until inbox_pop(). */
int inbox_peek(struct efalnet_inbox *inbox, int timeout_ms, struct efalnet_event *event,
               nanos *taken_at);
void inbox_pop(struct efalnet_inbox *inbox);
