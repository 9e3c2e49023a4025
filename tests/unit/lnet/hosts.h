/*
 * A node with discovery and health, among scripted hosts. "2@tcp1" stands for 10.0.0.2@tcp1, and
 * "1>2@tcp1" for the path there from 1@tcp1. The network tcp5 is preferred, as EFA is, and its LND
 * knows that each of its hosts is on tcp too.
 */
#pragma once

#include "lnet/peer/peer.h"
#include "lnet/peer/pinger.h"
#include "support.h"

/* A NID that no host has refuses every message. */
struct host {
    /* After a NID, "!" lists it as down, "~" makes it swallow messages, and "#" refuse them. */
    const char *nids;
    uint32_t features;
    bool ignores_pushes;
    bool answers_badly;
    struct ping pushed; /* the last that it got */
};

extern struct error error;

void hosts_begin(const char *local_nids);
struct host *add_host(const char *nids);

#define ADJUST(field, value)                                 \
    do {                                                     \
        struct lnet_settings adjusted = node.lnet->settings; \
        adjusted.field = (value);                            \
        lnet_node_adjust(node.lnet, &adjusted);              \
    } while (0)

/* It lasts for 64 calls. */
const struct nid *at(const char *nid);
struct lnet_ni *ni_at(const char *nid);
struct lnet_peer_ni *peer_ni_at(const char *nid);

/* From the NI with that host number on the NID's network. */
struct lnd_peer *connection(uint8_t local, const char *nid);

int configure(const char *nids, bool multi_rail);
struct outcome *put_to(const char *nid);
void push_from(const struct host *host, const char *nid);

/* Discovers the host at that NID, and discards the traffic. */
void discover(const char *nid);
void wait_for(nanos duration);

/* Each of these runs the node until it is idle, and its result lasts until the next call. */
const char *traffic(void); /* since the last call, such as "ping 1>2@tcp; put 1>2@tcp; " */
const char *traffic_after(nanos delay); /* "early" unless the node is quiet for that long */
const char *nids_of(const char *nid);   /* the primary, a colon and all of its peer's; or "" */
const char *paths_to(const char *nid);
const char *new_log(void);

/* The pattern is as for fnmatch(). */
#define EXPECT(text, pattern) expect_match(text, pattern, __LINE__)
void expect_match(const char *text, const char *pattern, int line);
