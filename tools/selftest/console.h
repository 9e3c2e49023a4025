/* A console's session with its nodes. An int that is returned here is an exit status. */
#pragma once

#include "selftest/call.h"
#include "selftest/plan.h"

enum role {
    ROLE_CLIENT = 1,
    ROLE_SERVER = 2,
    ROLE_ANY = ROLE_CLIENT | ROLE_SERVER,
};

struct member {
    struct console *console;
    uint64_t nid;
    unsigned roles;
    bool joined; /* it has our session, or may have */
    bool failed; /* already reported; it is only asked to remove the session */
    struct call call;

    /* Of a client, in the current step. */
    struct selftest_counters last;
    uint64_t requests;
    uint64_t milliseconds;
    uint32_t earlier_errors;
};

struct console {
    struct endpoint endpoint;
    struct selftest_session_id session;
    struct call_bulk servers; /* the list that clients fetch */
    uint32_t awaited;
    uint32_t member_count;
    struct member members[2 * SELFTEST_DESTINATIONS_MAX];
};

/* Makes the session on every node. From here on, signals only set stop_requested(). */
int console_open(struct console *console, struct session *session, const struct plan *plan);

/* Removes it, also after console_open() has failed. */
int console_close(struct console *console);

/* Sends a request to the members with one of the roles, and reports each that fails. */
int console_ask(struct console *console, unsigned roles, struct selftest_message request);

static inline struct nid_text small_nid_text(uint64_t small)
{
    struct nid nid = nid_from_small(small);
    return nid_text(&nid);
}
