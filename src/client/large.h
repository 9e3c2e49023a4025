/* Transfers and entries of any size. Each is a compound of ordinary ones. */
#pragma once

#include "client/handle.h"

/*
 * If `wrap` is not 0, the buffer is a ring of that many bytes, in whole pieces. The transfer's
 * handler must then take the data at each EFALNET_EVENT_PROGRESS.
 */
efalnet_id large_transfer(struct efalnet *net, const struct efalnet_transfer *transfer,
                          uint16_t command_type, uint64_t wrap);

/* The target has a file's record, by which its data ends after `length` of the transfer's bytes. */
void large_transfer_take_record(struct efalnet *net, efalnet_id id, uint64_t length);

/* `size` is the entry's length, unless the entry has EFALNET_ON_DEMAND. */
efalnet_id large_attach(struct efalnet *net, const struct efalnet_entry *entry, uint64_t size);
