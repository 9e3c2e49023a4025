/* For efalnet_close(): frees all inboxes without telling the daemon. */
#pragma once

struct efalnet;
void inboxes_free(struct efalnet *net);
