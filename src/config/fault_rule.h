/* Reads requests about fault rules. efalnetctl reads its own too, to find wrong usage early. */
#pragma once

#include "base/error.h"
#include "wire/fault_spec.h"

#include <jansson.h>

enum fault_kind {
    FAULT_DROP,
    FAULT_DELAY,
    FAULT_POINT,
    FAULT_KINDS,
};

/* Words for the numbers from `first` to `last`. Their case does not matter in a request. */
struct vocabulary {
    const char *key;
    unsigned first;
    unsigned last;
    const char *(*name)(unsigned number);
};

extern const struct vocabulary fault_kinds;
extern const struct vocabulary fault_actions;
extern const struct vocabulary fault_health_errors;

struct lnet_lnd;
struct vocabulary fault_steps(const struct lnet_lnd *lnd);

/* The rules that a command is for. What is 0, or not set, asks nothing. */
struct fault_choice {
    enum fault_kind kind; /* or FAULT_KINDS for any */
    uint64_t id;
    struct nid_pattern source;
    struct nid_pattern destination;
    bool all;
};

/* Of a command such as "fault drop add", by its second word. FAULT_KINDS if that names none. */
enum fault_kind fault_kind_of_command(const char *command);

int fault_read_word(const struct vocabulary *vocabulary, const char *word, unsigned *number,
                    struct error *error);

/* The requests are without their "command". */
int fault_read_addition(enum fault_kind kind, json_t *request, struct lnet_fault_spec *spec,
                        struct error *error);
int fault_read_deletion(enum fault_kind kind, json_t *request, struct fault_choice *choice,
                        struct error *error);
