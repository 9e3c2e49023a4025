/* import, export and reload. */
#include "efalnetctl/change/change.h"
#include "efalnetctl/command.h"

#include <resolv.h>
#include <string.h>

/* In base64, it fits a control request. */
#define IMPORT_SIZE_MAX (11U << 20)

enum {
    OPTION_ADD = OPTION_OWN,
    OPTION_DEL,
    OPTION_SHOW,
    OPTION_EXEC,
    OPTION_OLD_API,
    OPTION_BACKUP,
};

/* A file may have any encoding, and JSON has one. */
static json_t *pack_bytes(const struct input *input)
{
    size_t room = input->length / 3 * 4 + 5;
    char *text = malloc(room);
    json_t *packed = NULL;

    if (text && b64_ntop((const unsigned char *)input->data, input->length, text, room) >= 0)
        packed = json_string(text);
    free(text);
    return packed;
}

static const char *name_of(const char *path)
{
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

/* For the daemon's messages. A path need not be UTF-8. */
static json_t *pack_name(const char *path)
{
    json_t *name = json_string(name_of(path));

    return name ? name : json_string("the file");
}

static int command_import(struct session *session)
{
    const struct arguments *arguments = &session->arguments;
    const char *path = arguments->word_count ? arguments->words[0] : "-";
    bool deletes = arguments->given & WITH(DEL);
    struct input input;

    if (__builtin_popcountll(arguments->given & (WITH(ADD) | WITH(DEL) | WITH(EXEC))) > 1)
        return MISUSE("give only one of --add, --del and --exec");
    if (arguments->given & WITH(SHOW))
        return MISUSE("a file cannot choose what to show here; run the show commands or 'export'");

    int status = input_read(path, IMPORT_SIZE_MAX,
                            "larger than the 11 MiB that import takes; use it as the daemon's "
                            "file and reload, or import it in parts",
                            &input);
    if (!status && arguments->given & WITH(EXEC))
        status = import_exec(session, name_of(path), &input);
    else if (!status)
        status = change_request(session,
                                json_pack("{s:o, s:o, s:b}", "name", pack_name(path), "base64",
                                          pack_bytes(&input), "delete", deletes),
                                NULL);
    free(input.data);
    return status;
}

static int write_file(const struct session *session, json_t *tree, const char *path)
{
    struct output_file file;
    int status = output_file_open(&file, path);

    if (!status)
        status = output_redirect(file.fd, path);
    if (!status)
        status = output_tree(session, json_incref(tree), INDENT_WIDE);
    return output_file_close(&file, status ? status : output_flush());
}

static int command_export(struct session *session)
{
    const struct arguments *arguments = &session->arguments;
    const char *path = arguments->word_count ? arguments->words[0] : "-";
    json_t *tree;
    int status = change_request(
        session, json_pack("{s:b}", "backup", (arguments->given & WITH(BACKUP)) != 0), &tree);

    if (status)
        return status;
    status = strcmp(path, "-") == 0 ? output_tree(session, json_incref(tree), INDENT_WIDE)
                                    : write_file(session, tree, path);
    json_decref(tree);
    return status;
}

static int command_reload(struct session *session)
{
    return change_request(session, json_object(), NULL);
}

static const struct option_spec options[OPTION_LIMIT] = {
    [OPTION_ADD] = {"add", "", "add or update what the file lists (the default)", .letter = 'a'},
    [OPTION_DEL] = {"del", "", "delete what the file lists", .letter = 'd'},
    [OPTION_SHOW] = {"show", "", "not supported; use the show commands", .letter = 's'},
    [OPTION_EXEC] = {"exec", "", "run the file's sections ping and discover", .letter = 'e'},
    [OPTION_OLD_API] = {"old-api", "", "as without it", .letter = 'o'},
    [OPTION_BACKUP] = {"backup", "", "leave out this host's own NIDs", .letter = 'b'},
};

static const struct command commands[] = {
    {"import", "[--add | --del | --exec] [FILE]",
     "Apply a file, or standard input: all of it or nothing", "import /etc/lnet.conf",
     command_import, .optional = WITH(ADD) | WITH(DEL) | WITH(SHOW) | WITH(EXEC) | WITH(OLD_API),
     .most_operands = 1},
    {"export", "[--backup] [FILE]", "Print the configuration in force, or write it to FILE",
     "export --backup saved.yaml", command_export, .optional = WITH(BACKUP), .most_operands = 1},
    {"reload", "", "Make the node match the daemon's file again", "reload", .run = command_reload},
};

const struct command_group file_commands = {CHANGE_TITLE, options, commands,
                                            ARRAY_LENGTH(commands)};
