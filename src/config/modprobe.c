/* Loads modprobe's `options` lines as a document, with a mapping of options for each module. */
#include "config/document.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define OPTIONS_MAX 4096U
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

/* As modprobe.d(5) lists them. */
static const char *const commands[] = {
    "options", "alias", "blacklist", "install", "remove", "softdep", "weakdep", NULL,
};

struct scanner {
    const unsigned char *at;
    const unsigned char *end;
    size_t line;
};

static struct scanner start(const unsigned char *bytes, size_t length)
{
    const size_t mark = strlen(BYTE_ORDER_MARK);
    bool has_mark = length >= mark && memcmp(bytes, BYTE_ORDER_MARK, mark) == 0;

    return (struct scanner){bytes + (has_mark ? mark : 0), bytes + length, 1};
}

/* The length of the line break at `at`, or 0. */
static size_t break_length(const struct scanner *scanner, const unsigned char *at)
{
    if (at == scanner->end || (*at != '\n' && *at != '\r'))
        return 0;
    return *at == '\r' && at + 1 < scanner->end && at[1] == '\n' ? 2 : 1;
}

/* The next character of the line, which a backslash at its end continues. EOF at its end. */
static int peek(struct scanner *scanner)
{
    while (scanner->at < scanner->end && *scanner->at == '\\' &&
           break_length(scanner, scanner->at + 1)) {
        scanner->at += 1 + break_length(scanner, scanner->at + 1);
        scanner->line++;
    }
    return scanner->at == scanner->end || break_length(scanner, scanner->at) ? EOF : *scanner->at;
}

static bool has_word(struct scanner *scanner)
{
    while (isspace(peek(scanner)))
        scanner->at++;
    return peek(scanner) != EOF && peek(scanner) != '#';
}

static void skip_line(struct scanner *scanner)
{
    while (peek(scanner) != EOF)
        scanner->at++;
    scanner->at += break_length(scanner, scanner->at);
    scanner->line++;
}

/* Copies a word without its quotes, as far as it fits. False if a quote is left open. */
static bool take_word(struct scanner *scanner, char *word, size_t size)
{
    size_t length = 0;
    int quote = 0;

    for (int next; (next = peek(scanner)) != EOF && (quote || !isspace(next)); scanner->at++) {
        if (next == '"' || (next == '\'' && quote != '"'))
            quote = !quote ? next : quote == next ? 0 : quote;
        else if (length + 1 < size)
            word[length++] = (char)(next && next < 0x80 ? next : '?');
    }
    word[length] = '\0';
    return !quote;
}

/* Its index in `commands`, or -1. */
static int take_command(struct scanner *scanner)
{
    char word[16];

    take_word(scanner, word, sizeof word);
    for (int i = 0; commands[i]; i++)
        if (strcmp(word, commands[i]) == 0)
            return i;
    return -1;
}

bool modprobe_recognizes(const unsigned char *bytes, size_t length)
{
    struct scanner scanner = start(bytes, length);

    while (scanner.at < scanner.end && !has_word(&scanner))
        skip_line(&scanner);
    return take_command(&scanner) >= 0;
}

/* Returns the node's index, or 0 after an error. */
static int add_text(struct document *document, const char *text, size_t line)
{
    int index = yaml_document_add_scalar(&document->yaml, NULL, (yaml_char_t *)text, -1,
                                         YAML_DOUBLE_QUOTED_SCALAR_STYLE);

    if (index)
        yaml_document_get_node(&document->yaml, index)->start_mark.line = line - 1;
    return index;
}

/* Each line becomes a section of its own, and document_join() puts those of a module together. */
static int add_module(struct document *document, const char *name, size_t line)
{
    int key = add_text(document, name, line);
    int map = yaml_document_add_mapping(&document->yaml, NULL, YAML_BLOCK_MAPPING_STYLE);

    if (!key || !map || !yaml_document_append_mapping_pair(&document->yaml, 1, key, map))
        document_fail(document, -ENOMEM, 0, "out of memory");
    return map;
}

static void fail_syntax(struct document *document, size_t line)
{
    document_fail(document, -EINVAL, line,
                  "expected 'options MODULE NAME=VALUE', with no space beside the '='; put a "
                  "value that has spaces in straight double quotes");
}

/* modprobe and the kernel take '-' and '_' in a name for the same. */
static bool check_name(struct document *document, char *name, size_t line)
{
    if (!*name || name[strspn(name, NAME_CHARACTERS)])
        fail_syntax(document, line);
    for (char *dash = name; (dash = strchr(dash, '-'));)
        *dash = '_';
    return document->status == 0;
}

/* A name alone is a flag that is set. */
static void add_option(struct document *document, int module, char *word, size_t line)
{
    char *text = word;
    char *name = strsep(&text, "=");

    if (!check_name(document, name, line))
        return;
    int key = add_text(document, name, line);
    int value = add_text(document, text ? text : "1", line);
    if (!key || !value || !yaml_document_append_mapping_pair(&document->yaml, module, key, value))
        document_fail(document, -ENOMEM, 0, "out of memory");
}

struct loader {
    struct document *document;
    struct scanner scanner;
    char *word;
    size_t size;
    unsigned word_count;
};

static bool next_word(struct loader *loader)
{
    if (loader->document->status || !has_word(&loader->scanner))
        return false;
    size_t line = loader->scanner.line;

    if (!take_word(&loader->scanner, loader->word, loader->size))
        document_fail(loader->document, -EINVAL, line,
                      "a quote is not closed; end each line but the value's last with a backslash");
    if (++loader->word_count > OPTIONS_MAX)
        document_fail(loader->document, -EFBIG, line, "more than %u modules and options",
                      OPTIONS_MAX);
    return loader->document->status == 0;
}

static void load_line(struct loader *loader)
{
    size_t line = loader->scanner.line;
    int command = take_command(&loader->scanner);

    if (command < 0)
        document_fail(loader->document, -EINVAL, line,
                      "expected a line of modprobe's, such as 'options lnet networks=...'");
    if (command != 0 || !next_word(loader) || !check_name(loader->document, loader->word, line))
        return;
    int module = add_module(loader->document, loader->word, line);
    bool is_lnet = strcmp(loader->word, "lnet") == 0;

    while (next_word(loader)) {
        /* Each flag of lnet's has several words, so this is the rest of an unquoted value. */
        if (is_lnet && !strpbrk(loader->word, "=_-"))
            fail_syntax(loader->document, line);
        add_option(loader->document, module, loader->word, line);
    }
}

void modprobe_load(struct document *document, const unsigned char *bytes, size_t length)
{
    struct loader loader = {document, start(bytes, length), malloc(length + 1), length + 1, 0};

    if (!loader.word || !yaml_document_initialize(&document->yaml, NULL, NULL, NULL, 1, 1) ||
        !yaml_document_add_mapping(&document->yaml, NULL, YAML_BLOCK_MAPPING_STYLE))
        document_fail(document, -ENOMEM, 0, "out of memory");
    for (; document->status == 0 && loader.scanner.at < loader.scanner.end;
         skip_line(&loader.scanner))
        if (has_word(&loader.scanner))
            load_line(&loader);
    free(loader.word);
}
