/* The command line. Options may stand anywhere on it, so all commands share one table of them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum option_id {
    OPTION_PORTAL,
    OPTION_MATCH,
    OPTION_LENGTH,
    OPTION_OFFSET,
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
    OPTION_TEST,
    OPTION_FROM,
    OPTION_CONCURRENCY,
    OPTION_CHECK,
    OPTION_FORCE,
    OPTION_SOCKET,
    OPTION_JSON,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_LIMIT,
};

typedef uint64_t option_set;
#define WITH(name) ((option_set)1 << OPTION_##name)
#define GLOBAL_OPTIONS (WITH(SOCKET) | WITH(JSON) | WITH(HELP) | WITH(VERSION))

struct arguments {
    option_set given;
    const char *text[OPTION_LIMIT]; /* NULL unless it was given a value */
    uint64_t number[OPTION_LIMIT];  /* 0 unless it was given; times are in milliseconds */
    char **words;                   /* what is not an option */
    int word_count;
};

/* Returns an exit status. The words are moved to the front of argv. */
int arguments_parse(int argc, char **argv, struct arguments *arguments);

/* Reads the numbers of all options but those in `lists`. Returns an exit status. */
int arguments_convert(struct arguments *arguments, option_set lists);

static inline uint64_t arguments_number(const struct arguments *arguments, enum option_id option,
                                        uint64_t otherwise)
{
    return arguments->given >> option & 1 ? arguments->number[option] : otherwise;
}

/* The name of the first option in a set that is not empty. */
const char *options_first_name(option_set options);
void options_print_help(option_set options);
