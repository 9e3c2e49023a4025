/* efalnetfs's command line, and mount.efalnetfs's. */
#include "efalnetfs/efalnetfs.h"
#include "lustre/driver.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

#define TIMEOUT_DEFAULT 300U /* a failover takes minutes */
#define SECONDS_MAX 1000000U
#define HEAP_BUFFER_MAX (4 << 20)

static const char usage[] =
    "Usage: efalnetfs [OPTION...] ls [-l] SOURCE\n"
    "       efalnetfs [OPTION...] stat SOURCE\n"
    "       efalnetfs [OPTION...] cat SOURCE\n"
    "       efalnetfs [OPTION...] cp [-r] SOURCE DEST\n"
    "       efalnetfs [OPTION...] mount [--cache SECONDS] SOURCE DIR\n"
    "\n"
    "Reads a Lustre file system through efalnetd. SOURCE is MGSNID:/FSNAME[/PATH].\n"
    "\n"
    "  --socket PATH      the daemon's socket; by default $EFALNET_SOCKET, or its usual place\n"
    "  --timeout SECONDS  how long to keep trying a server that fails (300)\n"
    "  --cache SECONDS    let a mount show names, attributes and data that are this old (0)\n"
    "  --help, --version\n";

static const struct command {
    const char *name;
    int (*run)(struct caller *caller, const char *path, const struct options *options);
    int operands;
} commands[] = {
    {"ls", command_ls, 1}, {"stat", command_stat, 1},   {"cat", command_cat, 1},
    {"cp", command_cp, 2}, {"mount", command_mount, 2},
};

static _Noreturn void refuse(const char *subject, const char *cause)
{
    complain(subject, cause);
    fputs("Try 'efalnetfs --help'.\n", stderr);
    exit(EXIT_USAGE);
}

static uint32_t parse_seconds(const char *text, uint32_t least)
{
    char *end;
    unsigned long seconds = strtoul(text, &end, 10);

    if (end == text || *end || seconds < least || seconds > SECONDS_MAX)
        refuse(text, least ? "expected whole seconds, from 1 to 1000000"
                           : "expected whole seconds, from 0 to 1000000");
    return (uint32_t)seconds;
}

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++)
        if (strcmp(commands[i].name, name) == 0)
            return &commands[i];
    refuse(name, "there is no such command");
}

static void take_operands(const struct command *command, int count, char **operands,
                          struct options *options)
{
    if (count != command->operands)
        refuse(command->name,
               command->operands == 1 ? "expected one source" : "expected a source and a place");
    options->source = operands[0];
    options->destination = count > 1 ? operands[1] : NULL;
    if ((options->is_long && command->run != command_ls) ||
        (options->is_recursive && command->run != command_cp) ||
        (options->cache && command->run != command_mount))
        refuse(command->name, "an option is for another command");
}

static const struct command *parse_arguments(int argc, char **argv, struct options *options)
{
    static const struct option known[] = {
        {"socket", required_argument, NULL, 's'}, {"timeout", required_argument, NULL, 't'},
        {"cache", required_argument, NULL, 'c'},  {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},      {0},
    };

    for (int letter; (letter = getopt_long(argc, argv, "lrh", known, NULL)) != -1;) {
        switch (letter) {
        case 's':
            options->socket = optarg;
            break;
        case 't':
            options->timeout = parse_seconds(optarg, 1);
            break;
        case 'c':
            options->cache = parse_seconds(optarg, 0);
            break;
        case 'l':
            options->is_long = true;
            break;
        case 'r':
            options->is_recursive = true;
            break;
        case 'h':
        case 'V':
            fputs(letter == 'h' ? usage : "efalnetfs " EFALNETD_VERSION "\n", stdout);
            exit(EXIT_SUCCESS);
        default:
            exit(EXIT_USAGE);
        }
    }
    if (optind == argc) {
        fputs(usage, stderr);
        exit(EXIT_USAGE);
    }
    const struct command *command = find_command(argv[optind]);

    take_operands(command, argc - optind - 1, argv + optind + 1, options);
    return command;
}

/* mount(8) adds "rw" by itself, and the other plain words change nothing in such a mount. */
static void parse_mount_options(char *list, bool is_sloppy, struct options *options)
{
    enum {
        SOCKET,
        TIMEOUT,
        CACHE
    };
    static const char *const keys[] = {"socket", "timeout", "cache",    "ro",       "rw",
                                       "nosuid", "nodev",   "noatime",  "relatime", "_netdev",
                                       "nofail", "noauto",  "defaults", NULL};

    while (*list) {
        char *word = list, *value;
        int key = getsubopt(&list, (char *const *)keys, &value);

        if (key < 0 && !is_sloppy)
            refuse(word, "there is no such mount option");
        if (key >= SOCKET && key <= CACHE && !value)
            refuse(word, "this mount option needs a value");
        if (key == SOCKET)
            options->socket = value;
        else if (key == TIMEOUT)
            options->timeout = parse_seconds(value, 1);
        else if (key == CACHE)
            options->cache = parse_seconds(value, 0);
    }
}

/* As mount(8) calls its helpers: SOURCE DIR [-sfnv] [-o OPTIONS]. */
static const struct command *parse_helper_arguments(int argc, char **argv, struct options *options)
{
    const struct command *command = find_command("mount");
    bool is_sloppy = false;

    for (int letter; (letter = getopt(argc, argv, "sfnvo:")) != -1;) {
        if (letter == '?')
            exit(EXIT_USAGE);
        if (letter == 'f')
            exit(EXIT_SUCCESS);
        if (letter == 'o')
            parse_mount_options(optarg, is_sloppy, options);
        is_sloppy |= letter == 's';
    }
    take_operands(command, argc - optind, argv + optind, options);
    return command;
}

/* Only the child returns. The parent exits once the child has mounted, or has failed. */
static int fork_until_mounted(void)
{
    int ends[2];
    char byte;
    pid_t child = pipe2(ends, O_CLOEXEC) ? -1 : fork();

    if (child < 0)
        exit(complain("cannot start", strerror(errno)));
    close(ends[child ? 1 : 0]);
    if (child)
        exit(read(ends[0], &byte, 1) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
    setsid();
    return ends[1];
}

static int run(const struct command *command, const struct lustre_address *address,
               const struct options *options)
{
    static gid_t groups[NGROUPS_MAX];
    int count = getgroups(ARRAY_LENGTH(groups), groups);
    struct caller caller = {
        .uid = geteuid(), .gid = getegid(), .groups = groups, .group_count = MAX(count, 0)};
    int result;

    /* Buffers for data are then used again, and not faulted in afresh for each read. */
    mallopt(M_MMAP_THRESHOLD, HEAP_BUFFER_MAX);
    mallopt(M_TRIM_THRESHOLD, 2 * HEAP_BUFFER_MAX);
    stop_block_signals();
    struct ptlrpc *ptlrpc = driver_open(options->socket, options->timeout * SECOND, &caller.error);

    if (!ptlrpc)
        return complain(options->source, caller.error.text);
    stop_watch(ptlrpc);
    if (lustre_connect(&caller, ptlrpc, address))
        result = complain(options->source, caller.error.text);
    else
        result = command->run(&caller, address->path, options);
    parallel_end();
    if (caller.fs)
        lustre_disconnect(caller.fs);
    stop_unwatch();
    driver_close(ptlrpc);
    return result;
}

int main(int argc, char **argv)
{
    struct options options = {.timeout = TIMEOUT_DEFAULT, .ready_fd = -1};
    bool is_helper = strcmp(program_invocation_short_name, "mount.efalnetfs") == 0;
    const struct command *command =
        (is_helper ? parse_helper_arguments : parse_arguments)(argc, argv, &options);
    struct lustre_address address;
    struct error error;

    if (!command->run)
        return complain(command->name, "it needs libfuse, and this efalnetfs was built without it "
                                       "(Meson option 'fuse')");
    if (lustre_parse_address(options.source, &address, &error))
        refuse(options.source, error.text);
    if (is_helper)
        options.ready_fd = fork_until_mounted();
    int result = run(command, &address, &options);

    if (fflush(stdout) || ferror(stdout))
        return errno == EPIPE ? EXIT_FAILURE : complain("standard output", strerror(errno));
    return result;
}
