/* A client's connection to the real server. Its commands and events pass through the rings. */
#pragma once

#include "lnet/client.h"

struct rings;

/* The server maps the two regions, a sink and a source of `size` bytes, at these same addresses. */
struct rings *rings_open(const char *path, uint8_t *sink, uint8_t *source, size_t size,
                         bool shares_source);
void rings_hang_up(struct rings *rings);

/* Once the server has been closed. */
void rings_free(struct rings *rings);

/* A spec's tag is its slot, and only the offset and the length of its buffer are used. */
void rings_start(struct rings *rings, const struct lnet_operation_spec *spec);
void rings_attach(struct rings *rings, const struct lnet_me_spec *spec);
void rings_unlink(struct rings *rings, uint32_t tag);
void rings_pause(struct rings *rings, bool paused);

/* Hands over the commands, and gives each new event to the client's deliver(). Once the server has
 * closed the socket, this ends the commands that it never took, as libefalnet does. */
void rings_poll(struct rings *rings, struct lnet_client *client);

/* Whether the server has taken every command, or will take no more. */
bool rings_are_drained(const struct rings *rings);
