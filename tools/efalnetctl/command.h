/* The tables of commands, from which come the checks of their arguments and their help. */
#pragma once

#include "efalnetctl/ctl.h"

#define LETTERS(...) ((const char[OPTION_LIMIT]){__VA_ARGS__})

struct command {
    const char *name;
    const char *synopsis;
    const char *summary;
    const char *example; /* what follows "efalnetctl" */
    int (*run)(struct session *session);
    option_set required;
    option_set optional;
    option_set unread; /* numbers that the command reads itself: lists, or -1 for any */
    int least_operands;
    int most_operands;
    int nid_operands;    /* how many of the first are NIDs, in which host names are resolved */
    const char *letters; /* LETTERS(), where lnetctl's differ from those of the group */
};

struct command_group {
    const char *title;                 /* groups in a row with one title share a heading */
    const struct option_spec *options; /* NULL, or OPTION_LIMIT of them, by id */
    const struct command *commands;
    size_t count;
};

extern const struct command_group watch_commands;
extern const struct command_group watch_peer_commands;
extern const struct command_group change_commands;
extern const struct command_group file_commands;
extern const struct command_group lnetctl_commands;
extern const struct command_group doctor_commands;
extern const struct command_group check_commands;
extern const struct command_group trace_commands;
extern const struct command_group fault_commands;
extern const struct command_group traffic_commands;
