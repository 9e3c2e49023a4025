/* The configured interfaces: opens each when it is there, and follows its link up and down. */
#pragma once

#include "config/config.h"
#include "lnet/node.h"

struct interfaces;

/* With none configured, takes every real EFA device. One that is missing is only reported. */
int interfaces_open(struct lnet_node *node, const struct config *config, struct interfaces **opened,
                    struct error *error);

/* Stops watching. The node keeps the interfaces. Also safe on NULL. */
void interfaces_close(struct interfaces *interfaces);
