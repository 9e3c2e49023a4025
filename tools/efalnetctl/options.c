#include "config/nearest.h"
#include "efalnetctl/ctl.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <string.h>

#define DAY_SECONDS 86400

static const struct option_spec common[OPTION_LIMIT] = {
    [OPTION_PORTAL] = {"portal", "P", "the portal; nothing in Lustre uses 34 to 49", VALUE_NUMBER,
                       0, .most = EFALNET_PORTALS - 1},
    [OPTION_MATCH] = {"match", "BITS", "the 64 match bits, in decimal or after 0x", VALUE_NUMBER, 0,
                      .most = UINT64_MAX},
    [OPTION_LENGTH] = {"length", "N", "at most this many bytes, with K, M or G (default: all)",
                       VALUE_BYTES, 0, .most = UINT64_MAX},
    [OPTION_OFFSET] = {"offset", "N", "where to start in the target's buffer", VALUE_BYTES, 0,
                       .most = UINT64_MAX},
    [OPTION_OUTPUT] = {"output", "FILE", "write to FILE, which appears only when it is whole",
                       .kind = VALUE_PATH},
    [OPTION_ACK] = {"ack", "", "wait until the target has the message", .kind = VALUE_NONE},
    [OPTION_COUNT] = {"count", "N", "end after N messages", VALUE_NUMBER, 0, .most = UINT64_MAX},
    [OPTION_TIMEOUT] = {"timeout", "S", "give up after S seconds", .kind = VALUE_SECONDS},
    [OPTION_SOURCE] = {"source", "NID", "send from this local interface", .kind = VALUE_TEXT},
    [OPTION_NET] = {"net", "NET", "only this network, such as efa or tcp1", .kind = VALUE_TEXT},
    [OPTION_NID] = {"nid", "NID", "only the peer with this NID", .kind = VALUE_TEXT},
    [OPTION_VERBOSE] = {"verbose", "[N]", "more detail, and more still as N rises", VALUE_LEVEL, 0,
                        INT32_MAX, 'v'},
    [OPTION_SERVE] = {"serve", "", "be the far end, until stopped", .kind = VALUE_NONE},
    [OPTION_OP] = {"op", "OP", "put (the default), get or latency", .kind = VALUE_TEXT},
    [OPTION_SIZE] = {"size", "BYTES", "of each message, up to 1048576 (bench: 8; selftest: 1M)",
                     VALUE_MESSAGE_SIZE, 0, .most = UINT64_MAX},
    [OPTION_SECONDS] = {"seconds", "S", "how long to run (default 3)", .kind = VALUE_SECONDS},
    [OPTION_DEPTH] = {"depth", "N", "messages in flight (default 256, or 16 from 64 KiB)",
                      VALUE_NUMBER, 1, .most = 16384},
    [OPTION_COPY] = {"copy", "", "send from a private source, as the simple calls do",
                     .kind = VALUE_NONE},
    [OPTION_MULTI_RAIL] = {"multi-rail", "", "use all the best rails to that node, as programs do",
                           .kind = VALUE_NONE},
    [OPTION_TEST] = {"test", "T", "ping, read (the default) or write; or several, with commas",
                     .kind = VALUE_TEXT},
    [OPTION_FROM] = {"from", "NIDS", "the clients, with commas (default: this node)",
                     .kind = VALUE_TEXT},
    [OPTION_CONCURRENCY] = {"concurrency", "N", "requests in flight to each server (default 8)",
                            VALUE_NUMBER, 1, .most = 1024},
    [OPTION_CHECK] = {"check", "C", "of the data: none (the default), simple or full",
                      .kind = VALUE_TEXT},
    [OPTION_FORCE] = {"force", "", "take nodes from another session", .kind = VALUE_NONE},
    [OPTION_SOCKET] = {"socket", "PATH", "default: $EFALNET_SOCKET, or " EFALNET_DEFAULT_SOCKET,
                       .kind = VALUE_PATH},
    [OPTION_JSON] = {"json", "", "print JSON in place of YAML or a table", .kind = VALUE_NONE},
    [OPTION_HELP] = {"help", "", "list the commands, or explain one", .kind = VALUE_NONE,
                     .letter = 'h'},
    [OPTION_VERSION] = {"version", "", "print the release", .kind = VALUE_NONE},
};

/* getopt_long() returns our ids above the characters. */
#define FIRST_ID 256
#define WORD 1

static const struct option_spec *spec_of(const struct arguments *arguments, int id)
{
    return arguments->own && arguments->own[id].name ? &arguments->own[id] : &common[id];
}

static int letter_of(const struct arguments *arguments, int id)
{
    if (arguments->letters && id != OPTION_HELP)
        return arguments->letters[id];
    return spec_of(arguments, id)->letter;
}

static const char *scan(const char *text, int base, uint64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoull(text, &end, base);
    return isdigit((unsigned char)*text) && !errno ? end : NULL;
}

const char *number_scan(const char *text, uint64_t *number)
{
    return scan(text, strncasecmp(text, "0x", 2) == 0 ? 16 : 10, number);
}

const char *c_number_scan(const char *text, uint64_t *number)
{
    return scan(text, 0, number);
}

const char *unit_scan(const char *text, uint64_t *number)
{
    static const char units[] = "KMG";
    const char *unit = *text ? strchr(units, toupper((unsigned char)*text)) : NULL;
    if (!unit)
        return text;
    uint64_t factor = UINT64_C(1024) << 10 * (unit - units);
    return __builtin_mul_overflow(*number, factor, number) ? NULL : text + 1;
}

static int parse_number(const struct option_spec *spec, const char *text, uint64_t *number)
{
    const char *end = (spec->kind == VALUE_C_NUMBER ? c_number_scan : number_scan)(text, number);
    if (end && (spec->kind == VALUE_BYTES || spec->kind == VALUE_MESSAGE_SIZE))
        end = unit_scan(end, number);
    bool valid = end && !*end;
    if (spec->kind == VALUE_BYTES && !valid)
        return MISUSE("--%s takes a number of bytes, as in 4096, 64K or 6G, not '%s'", spec->name,
                      text);
    if (spec->kind == VALUE_MESSAGE_SIZE && (!valid || *number > EFALNET_MTU))
        return MISUSE("--%s takes a number of bytes up to LNet's limit of 1 MiB (%u), not '%s'",
                      spec->name, EFALNET_MTU, text);
    if (!valid || *number < spec->least || *number > spec->most)
        return MISUSE("--%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", spec->name,
                      spec->least, spec->most, text);
    return EXIT_SUCCESS;
}

static int parse_seconds(const struct option_spec *spec, const char *text, uint64_t *milliseconds)
{
    char *end;
    double seconds = strtod(text, &end);
    if (*end || !(seconds >= 0.001 && seconds <= DAY_SECONDS))
        return MISUSE("--%s takes seconds, from 0.001 to %d, not '%s'", spec->name, DAY_SECONDS,
                      text);
    *milliseconds = ((uint64_t)(seconds * 2000) + 1) / 2; /* to the nearest */
    return EXIT_SUCCESS;
}

static int check_text(const struct option_spec *spec, const char *text)
{
    json_t *string = json_string(text);
    int status = string ? EXIT_SUCCESS : MISUSE("--%s takes text in UTF-8", spec->name);
    json_decref(string);
    return status;
}

static int convert(const struct option_spec *spec, const char *text, uint64_t *number)
{
    switch (spec->kind) {
    case VALUE_TEXT:
    case VALUE_TEXTS:
        return check_text(spec, text);
    case VALUE_PATH:
        return EXIT_SUCCESS;
    case VALUE_SECONDS:
        return parse_seconds(spec, text, number);
    default:
        return parse_number(spec, text, number);
    }
}

int arguments_convert(struct arguments *arguments, option_set unread)
{
    int status = EXIT_SUCCESS;
    for (int i = 0; i < arguments->use_count && !status; i++) {
        const struct option_use *use = &arguments->uses[i];
        if (use->text && !(unread >> use->id & 1))
            status = convert(spec_of(arguments, use->id), use->text, &arguments->number[use->id]);
    }
    return status;
}

/* As in lnetctl, a level may be the next word: "-v 4". */
static const char *take_level(char **argv)
{
    if (!optarg && argv[optind] && isdigit((unsigned char)argv[optind][0]))
        return argv[optind++];
    return optarg;
}

static void take_option(struct arguments *arguments, int code, char **argv)
{
    int id = 0;
    while (code != FIRST_ID + id && code != letter_of(arguments, id))
        id++;
    enum value_kind kind = spec_of(arguments, id)->kind;
    if (kind != VALUE_NONE && kind != VALUE_LEVEL && kind != VALUE_TEXTS)
        arguments->repeated |= arguments->given & (option_set)1 << id;
    arguments->given |= (option_set)1 << id;
    arguments->text[id] = kind == VALUE_LEVEL ? take_level(argv) : optarg;
    arguments->number[id] = 1;
    arguments->uses[arguments->use_count++] = (struct option_use){id, arguments->text[id]};
}

static int refuse_name(const struct arguments *arguments, const char *word)
{
    char name[64];
    struct nearest nearest = {.wanted = name};

    snprintf(name, sizeof name, "%.*s", (int)strcspn(word + 2, "="), word + 2);
    for (int id = 0; id < OPTION_LIMIT; id++)
        nearest_consider(&nearest, (const char *const[]){spec_of(arguments, id)->name, NULL});
    if (nearest.distance == 0)
        return MISUSE("--%s takes no value", nearest.word);
    if (nearest_is_close(&nearest))
        return MISUSE("%s is not an option; did you mean --%s?", word, nearest.word);
    return MISUSE("%s is not an option; see 'efalnetctl --help'", word);
}

static int refuse(const struct arguments *arguments, int code, char **argv)
{
    if (code == ':')
        return MISUSE("%s needs a value", argv[optind - 1]);
    if (optopt > 0 && optopt < FIRST_ID)
        return MISUSE("-%c is not an option; see 'efalnetctl --help'", optopt);
    if (strncmp(argv[optind - 1], "--", 2) != 0)
        return MISUSE("%s is not an option; see 'efalnetctl --help'", argv[optind - 1]);
    return refuse_name(arguments, argv[optind - 1]);
}

/* The options as getopt_long() takes them. */
struct syntax {
    struct option names[OPTION_LIMIT + 1];
    char letters[3 * OPTION_LIMIT + 3];
};

/* The options that would make an abbreviation of a preferred one ambiguous. */
static option_set find_rivals(const struct arguments *arguments, const char *word,
                              option_set preferred)
{
    option_set abbreviated = 0;

    if (strncmp(word, "--", 2) != 0 || !word[2])
        return 0;
    size_t length = strcspn(word += 2, "=");

    for (int id = 0; id < OPTION_LIMIT; id++) {
        const char *name = spec_of(arguments, id)->name;

        if (!name || strncmp(name, word, length) != 0)
            continue;
        if (!name[length] && preferred >> id & 1)
            return 0;
        abbreviated |= (option_set)1 << id;
    }
    return abbreviated & preferred ? abbreviated & ~preferred : 0;
}

static void describe_syntax(const struct arguments *arguments, option_set hidden,
                            struct syntax *syntax)
{
    struct option *name = syntax->names;
    char *letter = stpcpy(syntax->letters, "-:");
    for (int id = 0; id < OPTION_LIMIT; id++) {
        const struct option_spec *spec = spec_of(arguments, id);
        int has_value = spec->kind == VALUE_LEVEL  ? optional_argument
                        : spec->kind == VALUE_NONE ? no_argument
                                                   : required_argument;
        if (spec->name && !(hidden >> id & 1))
            *name++ = (struct option){spec->name, has_value, NULL, FIRST_ID + id};
        if (letter_of(arguments, id))
            letter += sprintf(letter, "%c%.*s", letter_of(arguments, id), has_value, "::");
    }
    *name = (struct option){0};
}

int arguments_parse(int argc, char **argv, const struct option_spec *own, const char *letters,
                    option_set preferred, char **words, bool quiet, struct arguments *arguments)
{
    struct syntax syntax;
    option_set hidden = 0;
    *arguments = (struct arguments){.own = own, .letters = letters, .words = words};
    for (int i = 1; i < argc; i++)
        hidden |= find_rivals(arguments, argv[i], preferred);
    describe_syntax(arguments, hidden, &syntax);
    optind = 0;
    for (int code; (code = getopt_long(argc, argv, syntax.letters, syntax.names, NULL)) != -1;) {
        if (code == WORD)
            words[arguments->word_count++] = optarg;
        else if (arguments->use_count == OPTION_USES_MAX)
            return quiet ? EXIT_USAGE : MISUSE("give at most %d options", OPTION_USES_MAX);
        else if (code != ':' && code != '?')
            take_option(arguments, code, argv);
        else if (!quiet)
            return refuse(arguments, code, argv);
    }
    while (optind < argc) /* after "--" */
        words[arguments->word_count++] = argv[optind++];
    return EXIT_SUCCESS;
}

bool option_takes_nids(const struct arguments *arguments, int id)
{
    return strncmp(spec_of(arguments, id)->value, "NID", 3) == 0;
}

const char *options_first_name(const struct arguments *arguments, option_set options)
{
    return spec_of(arguments, __builtin_ctzll(options))->name;
}

void options_print_help(const struct arguments *arguments, option_set options)
{
    for (int id = 0; id < OPTION_LIMIT; id++) {
        const struct option_spec *spec = spec_of(arguments, id);
        if (!(options >> id & 1))
            continue;
        printf("  --%s %-*s ", spec->name, 20 - (int)strlen(spec->name), spec->value);
        if (letter_of(arguments, id))
            printf("or -%c: ", letter_of(arguments, id));
        puts(spec->help);
    }
}
