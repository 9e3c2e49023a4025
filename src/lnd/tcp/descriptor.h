/* The descriptor's members that are not on the data path. See struct lnet_lnd. */
#pragma once

#include "lnd/tcp/tcp.h"

extern const struct lnd_finder tcp_finder;
extern const struct lnd_doctor tcp_doctor;

const char *tcp_check_name(const char *name);
int tcp_open(struct lnet_node *node, const struct lnet_ni_options *options, struct lnet_ni **ni,
             struct error *error);
