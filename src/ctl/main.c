/* efalnetctl: finds the command, checks its arguments against its row in the table, and runs it. */
#include "ctl/command.h"

#include <string.h>

static const struct command_group *const groups[] = {
    &watch_commands, &watch_peer_commands, &change_commands,  &doctor_commands,
    &trace_commands, &fault_commands,      &traffic_commands,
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

/* Which words are an option's values depends on the command, so each one reads the line. */
static const struct command *find_command(int argc, char **argv, char **words,
                                          const struct option_spec **options)
{
    for (size_t i = 0; i < ARRAY_LENGTH(groups); i++) {
        *options = groups[i]->options;
        for (size_t j = 0; j < groups[i]->count; j++) {
            const struct command *command = &groups[i]->commands[j];
            struct arguments arguments;
            arguments_parse(argc, argv, *options, command->letters, words, true, &arguments);
            if (match_name(command->name, &arguments))
                return command;
        }
    }
    *options = NULL;
    return NULL;
}

static int explain(const struct command *command, const struct arguments *arguments)
{
    printf("Usage: efalnetctl %s%s%s\n%s.\n\n", command->name, *command->synopsis ? " " : "",
           command->synopsis, command->summary);
    options_print_help(arguments,
                       command->required | command->optional | WITH(SOCKET) | WITH(JSON));
    printf("\nExample: efalnetctl %s\n", command->example);
    return EXIT_SUCCESS;
}

/* Lists the commands that begin with the word, or all if it is NULL. Returns how many. */
static unsigned list_commands(FILE *stream, const char *word)
{
    const char *title = "";
    unsigned count = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(groups); i++) {
        for (size_t j = 0; j < groups[i]->count; j++) {
            const struct command *command = &groups[i]->commands[j];
            if (word && !starts_with_word(command->name, word))
                continue;
            if (strcmp(title, groups[i]->title) != 0)
                fprintf(stream, "\n%s:\n", title = groups[i]->title);
            fprintf(stream, "  %-18s %s\n", command->name, command->summary);
            count++;
        }
    }
    return count;
}

static int print_help(const struct arguments *arguments)
{
    puts("Usage: efalnetctl [--socket PATH] [--json] COMMAND");
    if (arguments->word_count == 0 || list_commands(stdout, arguments->words[0]) == 0)
        list_commands(stdout, NULL);
    puts("\nOptions:");
    options_print_help(arguments, GLOBAL_OPTIONS);
    puts("\nExample: efalnetctl net show --help\n"
         "The exit status is 0 on success, 1 on failure and 2 on wrong usage.");
    return EXIT_SUCCESS;
}

static int refuse_second_word(const struct arguments *arguments, const char *example)
{
    const char *word = arguments->words[0];
    if (arguments->word_count == 2)
        return MISUSE("'%s %s' is not a command; see 'efalnetctl %s --help'", word,
                      arguments->words[1], word);
    return MISUSE("'%s' needs one of its own commands, as in '%s'; see 'efalnetctl %s --help'",
                  word, example, word);
}

static int refuse_command(const struct arguments *arguments)
{
    if (arguments->word_count == 0)
        return MISUSE("name a command; see 'efalnetctl --help'");
    const char *word = arguments->words[0];
    for (size_t i = 0; i < ARRAY_LENGTH(groups); i++)
        for (size_t j = 0; j < groups[i]->count; j++)
            if (starts_with_word(groups[i]->commands[j].name, word))
                return refuse_second_word(arguments, groups[i]->commands[j].name);
    return MISUSE("'%s' is not a command; see 'efalnetctl --help'", word);
}

static int check_arguments(const struct command *command, const struct arguments *arguments)
{
    option_set extra = arguments->given & ~(command->required | command->optional | GLOBAL_OPTIONS);
    option_set missing = command->required & ~arguments->given;
    if (extra || missing)
        return MISUSE("%s --%s; usage: efalnetctl %s %s", extra ? "unexpected" : "missing",
                      options_first_name(arguments, extra ? extra : missing), command->name,
                      command->synopsis);
    if (arguments->repeated & ~GLOBAL_OPTIONS)
        return MISUSE("give --%s once; where it takes a list, join the values with commas",
                      options_first_name(arguments, arguments->repeated & ~GLOBAL_OPTIONS));
    if (arguments->word_count < command->least_operands)
        return MISUSE("too few arguments; usage: efalnetctl %s %s", command->name,
                      command->synopsis);
    if (arguments->word_count > command->most_operands)
        return MISUSE("unexpected '%s'; usage: efalnetctl %s %s",
                      arguments->words[command->most_operands], command->name, command->synopsis);
    return EXIT_SUCCESS;
}

static int run(struct session *session, int argc, char **argv, char **words)
{
    struct arguments *arguments = &session->arguments;
    const struct option_spec *options;
    const struct command *command = find_command(argc, argv, words, &options);
    int status = arguments_parse(argc, argv, options, command ? command->letters : NULL, words,
                                 false, arguments);
    if (status)
        return status;
    if (arguments->given & WITH(HELP))
        return command ? explain(command, arguments) : print_help(arguments);
    if (arguments->given & WITH(VERSION)) {
        puts("efalnetctl " EFALNETD_VERSION);
        return EXIT_SUCCESS;
    }
    if (!command)
        return refuse_command(arguments);
    int name_length = match_name(command->name, arguments);
    arguments->words += name_length;
    arguments->word_count -= name_length;
    session->command = command->name;
    status = arguments_convert(arguments, command->lists);
    if (!status)
        status = check_arguments(command, arguments);
    return status ? status : command->run(session);
}

int main(int argc, char **argv)
{
    struct session session = {0};
    char **words = calloc(argc, sizeof *words);
    int status = words ? run(&session, argc, argv, words) : FAILURE("out of memory");
    efalnet_close(session.net);
    free(words);
    return status ? status : output_flush();
}
