/* The command line. Options may stand anywhere on it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum option_id {
    OPTION_PORTAL,
    OPTION_MATCH,
    OPTION_LENGTH,
    OPTION_OFFSET,
    OPTION_OUTPUT,
    OPTION_ACK,
    OPTION_COUNT,
    OPTION_TIMEOUT,
    OPTION_SOURCE,
    OPTION_NET,
    OPTION_NID,
    OPTION_VERBOSE,
    OPTION_SERVE,
    OPTION_OP,
    OPTION_SIZE,
    OPTION_SECONDS,
    OPTION_DEPTH,
    OPTION_COPY,
    OPTION_MULTI_RAIL,
    OPTION_TEST,
    OPTION_FROM,
    OPTION_CONCURRENCY,
    OPTION_CHECK,
    OPTION_FORCE,
    OPTION_SOCKET,
    OPTION_JSON,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_OWN, /* a group of commands numbers its own from here */
    OPTION_LIMIT = 64,
};

enum value_kind {
    VALUE_NONE,
    VALUE_TEXT,  /* in UTF-8, so that it can go into a request */
    VALUE_TEXTS, /* may be repeated */
    VALUE_PATH,  /* any bytes */
    VALUE_NUMBER,
    VALUE_C_NUMBER, /* as lnetctl reads one: also octal after 0 */
    VALUE_BYTES,
    VALUE_MESSAGE_SIZE,
    VALUE_SECONDS,
    VALUE_LEVEL, /* optional, and 1 if left out */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order is that of the tables */
struct option_spec {
    const char *name;
    const char *value; /* its name in the help. Host names are resolved in NID and NIDS. */
    const char *help;
    enum value_kind kind;
    uint64_t least;
    uint64_t most;
    char letter; /* of its short form, if it has one */
};

typedef uint64_t option_set;
#define WITH(name) ((option_set)1 << OPTION_##name)
#define GLOBAL_OPTIONS (WITH(SOCKET) | WITH(JSON) | WITH(HELP) | WITH(VERSION))

#define OPTION_USES_MAX 256

struct option_use {
    int id;
    const char *text;
};

struct arguments {
    const struct option_spec *own; /* by id; they replace the common ones. May be NULL. */
    const char *letters;           /* by id; they replace all but -h. May be NULL. */
    option_set given;
    option_set repeated;            /* of those that take only one value */
    const char *text[OPTION_LIMIT]; /* NULL unless it was given a value */
    uint64_t number[OPTION_LIMIT];  /* 0 unless it was given; times are in milliseconds */
    char **words;                   /* what is not an option */
    int word_count;
    struct option_use uses[OPTION_USES_MAX]; /* each in order, for options that may be repeated */
    int use_count;
};

/*
 * Returns an exit status, and complains unless `quiet`. `words` has room for all of argv. An
 * abbreviation stands for one of `preferred` if it can.
 */
int arguments_parse(int argc, char **argv, const struct option_spec *own, const char *letters,
                    option_set preferred, char **words, bool quiet, struct arguments *arguments);

/* Checks the texts, and reads the numbers of all but `unread`. Returns an exit status. */
int arguments_convert(struct arguments *arguments, option_set unread);

static inline uint64_t arguments_number(const struct arguments *arguments, enum option_id option,
                                        uint64_t otherwise)
{
    return arguments->given >> option & 1 ? arguments->number[option] : otherwise;
}

/* Reads a number, decimal or after 0x. Returns what follows it, or NULL if there is none. */
const char *number_scan(const char *text, uint64_t *number);
const char *c_number_scan(const char *text, uint64_t *number); /* for VALUE_C_NUMBER */

/* Multiplies by a leading K, M or G. Returns what follows, or NULL on overflow. */
const char *unit_scan(const char *text, uint64_t *number);

/* Whether the option's value is one or more NIDs. */
bool option_takes_nids(const struct arguments *arguments, int id);

/* The name of the first option in a set that is not empty. */
const char *options_first_name(const struct arguments *arguments, option_set options);
void options_print_help(const struct arguments *arguments, option_set options);
