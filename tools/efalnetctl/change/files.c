/* import, export and reload. */
#include "efalnetctl/change/change.h"
#include "efalnetctl/command.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <resolv.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

static int write_tree(const struct session *session, json_t *tree, int file, const char *path)
{
    int status = output_redirect(file, path);

    if (!status)
        status = output_tree(session, json_incref(tree), INDENT_WIDE);
    return status ? status : output_flush();
}

/* Creates a temporary file beside the target, with the owner and mode of `old` unless NULL. */
static int open_temporary(const char *temporary, const struct stat *old)
{
    int file = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old ? 0600 : 0666);

    /* Only root can change a file's owner, so a failure here is ignored. */
    if (file >= 0 && old && (fchown(file, old->st_uid, old->st_gid) == 0 || errno == EPERM))
        fchmod(file, old->st_mode & ACCESSPERMS);
    return file;
}

/* A regular file is replaced whole, so that a failure leaves it as it was. */
static int write_file(const struct session *session, json_t *tree, const char *path)
{
    struct stat old;
    char resolved[PATH_MAX];
    char temporary[PATH_MAX + 16];
    bool exists = stat(path, &old) == 0;

    if (exists && (!S_ISREG(old.st_mode) || access(path, W_OK) != 0))
        return write_tree(session, tree, open(path, O_WRONLY | O_CLOEXEC), path);
    const char *target = realpath(path, resolved) ? resolved : path;

    snprintf(temporary, sizeof temporary, "%s.%d", target, getpid());
    int file = open_temporary(temporary, exists ? &old : NULL);
    int status = write_tree(session, tree, file, path);

    if (!status && (fsync(file) != 0 || rename(temporary, target) != 0))
        status = FAILURE("cannot write to %s: %s", path, strerror(errno));
    if (status && file >= 0)
        unlink(temporary);
    return status;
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
