/* efalnetctl: finds the command, checks its arguments against its row in the table, and runs it. */
#include "config/nearest.h"
#include "efalnetctl/command.h"

#include <string.h>

#define NAME_SIZE 32

static const struct command_group *const groups[] = {
    &watch_commands, &watch_peer_commands, &change_commands, &file_commands,    &doctor_commands,
    &check_commands, &trace_commands,      &fault_commands,  &traffic_commands, &lnetctl_commands,
};

/* How many of the first words begin the name. `rest` gets what they leave of it. */
static int words_in_name(const char *name, const struct arguments *arguments, const char **rest)
{
    int count = 0;
    for (; *name && count < arguments->word_count; count++) {
        size_t length = strcspn(name, " ");
        if (strlen(arguments->words[count]) != length ||
            memcmp(name, arguments->words[count], length) != 0)
            break;
        name += length + (name[length] == ' ');
    }
    *rest = name;
    return count;
}

/* How many words spell the name, or 0 if they do not. */
static int match_name(const char *name, const struct arguments *arguments)
{
    const char *rest;
    int count = words_in_name(name, arguments, &rest);
    return *rest ? 0 : count;
}

/* The longest prefix of a command name, such as "fault drop", that the words match. */
struct prefix {
    int word_count;
    int length;          /* with the space after it */
    const char *example; /* the first name that has it */
};

static struct prefix find_prefix(const struct arguments *arguments)
{
    struct prefix prefix = {.example = ""};
    for (size_t i = 0; i < ARRAY_LENGTH(groups); i++) {
        for (size_t j = 0; j < groups[i]->count; j++) {
            const char *name = groups[i]->commands[j].name;
            const char *rest;
            int count = words_in_name(name, arguments, &rest);
            if (count > prefix.word_count)
                prefix = (struct prefix){count, (int)(rest - name), name};
        }
    }
    return prefix;
}

static option_set options_of(const struct command *command)
{
    return command ? command->required | command->optional : 0;
}

/* Which words are option values depends on the command, so the line is parsed for each. */
static const struct command *find_command(int argc, char **argv, char **words,
                                          const struct option_spec **options)
{
    for (size_t i = 0; i < ARRAY_LENGTH(groups); i++) {
        *options = groups[i]->options;
        for (size_t j = 0; j < groups[i]->count; j++) {
            const struct command *command = &groups[i]->commands[j];
            struct arguments arguments;
            arguments_parse(argc, argv, *options, command->letters, options_of(command), words,
                            true, &arguments);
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
    options_print_help(arguments, options_of(command) | WITH(SOCKET) | WITH(JSON));
    printf("\nExample: efalnetctl %s\n", command->example);
    return EXIT_SUCCESS;
}

static void list_commands(struct prefix prefix)
{
    const char *title = "";
    for (size_t i = 0; i < ARRAY_LENGTH(groups); i++) {
        for (size_t j = 0; j < groups[i]->count; j++) {
            const struct command *command = &groups[i]->commands[j];
            if (strncmp(command->name, prefix.example, prefix.length) != 0)
                continue;
            if (strcmp(title, groups[i]->title) != 0)
                printf("\n%s:\n", title = groups[i]->title);
            printf("  %-18s %s\n", command->name, command->summary);
        }
    }
}

static int print_help(const struct arguments *arguments)
{
    puts("Usage: efalnetctl [--socket PATH] [--json] [help] COMMAND");
    list_commands(find_prefix(arguments));
    puts("\nOptions:");
    options_print_help(arguments, GLOBAL_OPTIONS);
    puts("\nExample: efalnetctl net show --help\n"
         "The exit status is 0 on success, 1 on failure and 2 on wrong usage.");
    return EXIT_SUCCESS;
}

/* The word of a command's name that was probably meant after the prefix, or "". */
static void suggest(struct prefix prefix, const char *wanted, char suggestion[NAME_SIZE])
{
    size_t least = SIZE_MAX;

    *suggestion = '\0';
    for (size_t i = 0; i < ARRAY_LENGTH(groups); i++) {
        for (size_t j = 0; j < groups[i]->count; j++) {
            const char *name = groups[i]->commands[j].name;
            struct nearest nearest = {.wanted = wanted};
            char word[NAME_SIZE];

            if (strncmp(name, prefix.example, prefix.length) != 0)
                continue;
            name += prefix.length;
            snprintf(word, sizeof word, "%.*s", (int)strcspn(name, " "), name);
            nearest_consider(&nearest, (const char *const[]){word, NULL});
            if (nearest_is_close(&nearest) && nearest.distance < least) {
                least = nearest.distance;
                memcpy(suggestion, word, sizeof word);
            }
        }
    }
}

static int refuse_command(const struct arguments *arguments)
{
    if (arguments->word_count == 0)
        return MISUSE("name a command; see 'efalnetctl --help'");
    struct prefix prefix = find_prefix(arguments);
    if (prefix.word_count == arguments->word_count)
        return MISUSE(
            "'%.*s' needs one of its own commands, as in '%s'; see 'efalnetctl %.*s--help'",
            prefix.length - 1, prefix.example, prefix.example, prefix.length, prefix.example);

    char suggestion[NAME_SIZE];
    suggest(prefix, arguments->words[prefix.word_count], suggestion);
    if (*suggestion)
        return MISUSE("'%.*s%s' is not a command; did you mean '%.*s%s'?", prefix.length,
                      prefix.example, arguments->words[prefix.word_count], prefix.length,
                      prefix.example, suggestion);
    return MISUSE("'%.*s%s' is not a command; see 'efalnetctl %.*s--help'", prefix.length,
                  prefix.example, arguments->words[prefix.word_count], prefix.length,
                  prefix.example);
}

static int check_arguments(const struct command *command, const struct arguments *arguments)
{
    option_set extra = arguments->given & ~(options_of(command) | GLOBAL_OPTIONS);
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

/* lnetctl also has "help net" and "net help" for "net --help", "list-commands" and "version". */
static void translate_help(int argc, char **argv, char **words)
{
    static char option[] = "--help";
    static char version[] = "--version";
    struct arguments arguments;

    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "--list-commands") == 0)
            argv[i] = option;
    arguments_parse(argc, argv, NULL, NULL, 0, words, true, &arguments);
    int place = find_prefix(&arguments).word_count;

    if (place == arguments.word_count)
        return;
    bool asks_version = place == 0 && strcmp(words[0], "version") == 0;

    if (!asks_version && strcmp(words[place], "help") != 0 &&
        strcmp(words[place], "list-commands") != 0)
        return;
    for (int i = 1; i < argc; i++)
        if (argv[i] == words[place])
            argv[i] = asks_version ? version : option;
}

static int run(struct session *session, int argc, char **argv, char **words)
{
    struct arguments *arguments = &session->arguments;
    const struct option_spec *options;
    const struct command *command = find_command(argc, argv, words, &options);

    /* To lnetctl, the keys of `set` are commands. */
    if (!command || strcmp(command->name, "set") == 0) {
        translate_help(argc, argv, words);
        command = find_command(argc, argv, words, &options);
    }

    /* Which options there are depends on the command, so a mistyped one is reported first. */
    arguments_parse(argc, argv, NULL, NULL, 0, words, true, arguments);
    if (!command && arguments->word_count && !(arguments->given & (WITH(HELP) | WITH(VERSION))))
        return refuse_command(arguments);
    int status = arguments_parse(argc, argv, options, command ? command->letters : NULL,
                                 options_of(command), words, false, arguments);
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
    status = arguments_convert(arguments, command->unread);
    if (!status)
        status = check_arguments(command, arguments);
    if (!status)
        status = resolve_hosts(session, command->nid_operands);
    return status ? status : command->run(session);
}

int main(int argc, char **argv)
{
    struct session session = {0};
    char **words = calloc(argc, sizeof *words);
    int status = words ? run(&session, argc, argv, words) : FAILURE("out of memory");
    efalnet_close(session.net);
    json_decref(session.resolved);
    free(words);
    return status ? status : output_flush();
}
