#pragma once

struct efalnet;

/* For efalnet_close(): frees all offers without telling the daemon. */
void offers_free(struct efalnet *net);
