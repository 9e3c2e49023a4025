/*
 * What request.c and reply.c agree on. A request carries a tag as its match bits, and its reply is
 * sent back with the same bits, so that any number of requesters can share a node.
 */
#pragma once

#define REQUEST_PORTAL 41
#define REPLY_PORTAL 42
#define TIMEOUT_MS 5000
