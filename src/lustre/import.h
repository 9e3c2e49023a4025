/* Between ptlrpc.c, which moves requests, and import.c, which keeps a target connected. */
#pragma once

#include "lustre/ptlrpc.h"

/* Makes `control` the request that the import's state calls for now. False if there is none. */
bool import_prepare_control(struct import *import);

/* `control` has a reply, whose status calls for no new connection. */
void import_control_ended(struct import *import);

/* The connection, or the attempt at one, has failed. Nothing may be in flight. */
void import_lost(struct import *import, int status, const char *cause);

void import_disconnected(struct import *import);

/* Ends every queued request, for the import's `cause`. */
void ptlrpc_fail_queued(struct import *import, int status);
