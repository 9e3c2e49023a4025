/* efalnetctl: finds the command, checks its arguments against its row in the table, and runs it. */
#include "ctl/ctl.h"

#include <limits.h>
#include <string.h>

struct command {
    const char *name;
    const char *synopsis;
    const char *summary;
    int (*run)(struct session *session);
    option_set required;
    option_set optional;
    option_set lists; /* of numbers, which the command reads itself */
    int least_operands;
    int most_operands;
};

static const struct command commands[] = {
    {"net show", "[--net NET] [-v [N]]", "List the local interfaces", command_show,
     .optional = WITH(NET) | WITH(VERBOSE)},
    {"peer show", "[--nid NID] [-v [N]]", "List the peers", command_show,
     .optional = WITH(NID) | WITH(VERBOSE)},
    {"conn show", "[--net NET] [--nid NID] [-v]", "List the connections", command_conn_show,
     .optional = WITH(NET) | WITH(NID) | WITH(VERBOSE)},
    {"route show", "[--net NET] [-v]", "List the routes", command_show,
     .optional = WITH(NET) | WITH(VERBOSE)},
    {"udsp show", "[-v]", "List the selection rules", command_show, .optional = WITH(VERBOSE)},
    {"stats show", "[-v]", "Print the node's counters", command_show, .optional = WITH(VERBOSE)},
    {"ping", "NID... [--source NID] [--timeout S]", "Ask a node for its NIDs", command_ping,
     .optional = WITH(SOURCE) | WITH(TIMEOUT), .least_operands = 1, .most_operands = INT_MAX},
    {"put", "NID --portal P --match BITS [--offset N] [--ack] [--timeout S] FILE",
     "Send FILE, or standard input for -, as one message", command_put,
     .required = WITH(PORTAL) | WITH(MATCH), .optional = WITH(OFFSET) | WITH(ACK) | WITH(TIMEOUT),
     .least_operands = 2, .most_operands = 2},
    {"get", "NID --portal P --match BITS --length N [--offset N] [--timeout S]",
     "Read from a peer to standard output", command_get,
     .required = WITH(PORTAL) | WITH(MATCH) | WITH(LENGTH),
     .optional = WITH(OFFSET) | WITH(TIMEOUT), .least_operands = 1, .most_operands = 1},
    {"listen", "--portal P [--match BITS] [--count N]", "Write each PUT to standard output",
     command_listen, .required = WITH(PORTAL), .optional = WITH(MATCH) | WITH(COUNT)},
    {"serve", "--portal P --match BITS FILE", "Answer GETs from FILE until stopped", command_serve,
     .required = WITH(PORTAL) | WITH(MATCH), .least_operands = 1, .most_operands = 1},
    {"bench", "--serve | NID [--op put|get|latency] [--size BYTES] [--seconds S] [--depth N]",
     "Measure from client to client", command_bench,
     .optional = WITH(SERVE) | WITH(OP) | WITH(SIZE) | WITH(SECONDS) | WITH(DEPTH),
     .most_operands = 1},
    {"selftest", "--serve | NID... [--from NIDS] [--test T] [--size 4K,64K..1M] [OPTION...]",
     "Be a node or the console of lnet_selftest", command_selftest,
     .optional = WITH(SERVE) | WITH(FROM) | WITH(TEST) | WITH(SIZE) | WITH(CONCURRENCY) |
                 WITH(SECONDS) | WITH(CHECK) | WITH(TIMEOUT) | WITH(FORCE),
     .lists = WITH(SIZE), .most_operands = INT_MAX},
};

static bool starts_with_word(const char *name, const char *word)
{
    size_t length = strcspn(name, " ");
    return strlen(word) == length && memcmp(name, word, length) == 0;
}

/* How many words spell the name, or 0 if they do not. */
static int match_name(const char *name, const struct arguments *arguments)
{
    for (int i = 0; i < arguments->word_count && starts_with_word(name, arguments->words[i]); i++) {
        name += strlen(arguments->words[i]);
        if (*name++ == '\0')
            return i + 1;
    }
    return 0;
}

/* Takes the command's name off the words. */
static const struct command *take_command(struct arguments *arguments)
{
    for (size_t i = 0; i < LENGTH_OF(commands); i++) {
        int count = match_name(commands[i].name, arguments);
        if (count) {
            arguments->words += count;
            arguments->word_count -= count;
            return &commands[i];
        }
    }
    return NULL;
}

static int print_help(const struct command *command)
{
    if (command) {
        printf("Usage: efalnetctl %s %s\n%s.\n\n", command->name, command->synopsis,
               command->summary);
        options_print_help(command->required | command->optional | WITH(SOCKET) | WITH(JSON));
        return EXIT_SUCCESS;
    }
    puts("Usage: efalnetctl [--socket PATH] [--json] COMMAND\n");
    for (size_t i = 0; i < LENGTH_OF(commands); i++)
        printf("  %s %s\n      %s.\n", commands[i].name, commands[i].synopsis, commands[i].summary);
    putchar('\n');
    options_print_help(GLOBAL_OPTIONS);
    puts("\nThe exit status is 0 on success, 1 on failure and 2 on wrong usage.");
    return EXIT_SUCCESS;
}

static int refuse_command(const struct arguments *arguments)
{
    if (arguments->word_count == 0)
        return MISUSE("name a command; see 'efalnetctl --help'");
    for (size_t i = 0; i < LENGTH_OF(commands); i++)
        if (starts_with_word(commands[i].name, arguments->words[0]))
            return MISUSE("'%s' needs one of its own commands, as in '%s'; see 'efalnetctl --help'",
                          arguments->words[0], commands[i].name);
    return MISUSE("'%s' is not a command; see 'efalnetctl --help'", arguments->words[0]);
}

static int check_arguments(const struct command *command, const struct arguments *arguments)
{
    option_set extra = arguments->given & ~(command->required | command->optional | GLOBAL_OPTIONS);
    option_set missing = command->required & ~arguments->given;
    if (extra || missing)
        return MISUSE("%s --%s; usage: efalnetctl %s %s", extra ? "unexpected" : "missing",
                      options_first_name(extra ? extra : missing), command->name,
                      command->synopsis);
    if (arguments->word_count < command->least_operands)
        return MISUSE("too few arguments; usage: efalnetctl %s %s", command->name,
                      command->synopsis);
    if (arguments->word_count > command->most_operands)
        return MISUSE("unexpected '%s'; usage: efalnetctl %s %s",
                      arguments->words[command->most_operands], command->name, command->synopsis);
    return EXIT_SUCCESS;
}

static int run(struct session *session)
{
    struct arguments *arguments = &session->arguments;
    const struct command *command = take_command(arguments);
    if (arguments->given & WITH(HELP))
        return print_help(command);
    if (arguments->given & WITH(VERSION)) {
        puts("efalnetctl " EFALNETD_VERSION);
        return EXIT_SUCCESS;
    }
    if (!command)
        return refuse_command(arguments);
    session->command = command->name;
    int status = arguments_convert(arguments, command->lists);
    if (!status)
        status = check_arguments(command, arguments);
    return status ? status : command->run(session);
}

int main(int argc, char **argv)
{
    struct session session = {0};
    int status = arguments_parse(argc, argv, &session.arguments);
    if (status == EXIT_SUCCESS)
        status = run(&session);
    efalnet_close(session.net);
    return status ? status : output_flush();
}
