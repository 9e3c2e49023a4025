/* For efalnet_close(): frees all offers without telling the daemon. */
#pragma once

struct efalnet;
void offers_free(struct efalnet *net);
