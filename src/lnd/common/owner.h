/* Who else on this host has a port or a NID. */
#pragma once

#include "wire/nid.h"

enum port_use {
    PORT_UNUSED,
    PORT_CLOSING, /* only closed connections have it: they still send, or are in TIME_WAIT */
    PORT_OPEN,    /* a listener or an open connection has it, or /proc cannot be read */
};

enum port_use port_use(const struct nid *local, uint16_t port);

/* Writes "PROGRAM, process PID" for the listener on that port, if there is one that we may see. */
void describe_port_owner(const struct nid *local, uint16_t port, char *holder, size_t size);

/* Whether kernel LNet has that NID, or uses its address for TCP. */
bool kernel_lnet_has(const struct nid *local);

#define KERNEL_LNET_REMEDY                                                                      \
    "give efalnetd a network namespace and an address of its own (see 'Beside kernel LNet' in " \
    "operating.md), or unmount Lustre and run lustre_rmmod"
