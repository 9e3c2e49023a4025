/* efalnetd: an LNet node in userspace. */
#include "daemon.h"

#include "base/log.h"
#include "base/text.h"
#include "lnet/lnd_list.h"

#include <efalnet/protocol.h>

#include <getopt.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#define EXIT_USAGE 2

static const char usage[] = "Usage: efalnetd [--config FILE] [--socket PATH] [--check]\n"
                            "An LNet node in userspace. It runs in the foreground until SIGTERM.\n"
                            "On SIGHUP it reads the configuration again.\n"
                            "\n"
                            "  --config FILE  the configuration (" CONFIG_DEFAULT_PATH ")\n"
                            "  --socket PATH  where clients connect (" EFALNET_DEFAULT_SOCKET ")\n"
                            "  --check        only read the configuration\n"
                            "  --help, --version\n"
                            "\n"
                            "Example: efalnetd --check --config /etc/lnet.conf\n";

struct options {
    const char *config; /* NULL for the default, which need not exist */
    const char *socket;
    bool check;
};

/* Returns an exit status, or -1 to go on. */
static int read_options(int argc, char **argv, struct options *options)
{
    static const struct option known[] = {
        {"config", required_argument, NULL, 'c'}, {"socket", required_argument, NULL, 's'},
        {"check", no_argument, NULL, 'k'},        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},      {0},
    };

    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        switch (option) {
        case 'c':
            options->config = optarg;
            break;
        case 's':
            options->socket = optarg;
            break;
        case 'k':
            options->check = true;
            break;
        case 'h':
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        case 'V':
            puts("efalnetd " EFALNETD_VERSION);
            return EXIT_SUCCESS;
        default:
            fputs("See 'efalnetd --help'.\n", stderr);
            return EXIT_USAGE;
        }
    }
    if (optind == argc)
        return -1;
    log_error("unexpected argument '%s'; a configuration is given with --config", argv[optind]);
    return EXIT_USAGE;
}

static void log_defaults(const char *path)
{
    char takes[256] = "";

    for (size_t i = 0; i < lnd_count; i++)
        if (lnds[i]->finder)
            text_append(takes, sizeof takes, " and ", lnds[i]->finder->takes);
    log_info("%s names no interface, so the daemon would take %s", path, takes);
}

int main(int argc, char **argv)
{
    struct options options = {.socket = EFALNET_DEFAULT_SOCKET};
    struct config config;
    struct error error;
    int status = read_options(argc, argv, &options);

    if (status >= 0)
        return status;
    /* Otherwise glibc raises this to 32 MiB, and keeps the memory of long replies and backlogs. */
    mallopt(M_MMAP_THRESHOLD, 256 << 10);

    struct config_file file = {
        .path = options.config ? options.config : CONFIG_DEFAULT_PATH,
        .is_optional = !options.config && !options.check,
    };
    status = config_file_load(&file, &config, &error);
    if (status == 0) {
        if (!options.check)
            status = daemon_run(&config, &file, options.socket, &error);
        else if (config.finds_nis)
            log_defaults(file.path);
        config_free(&config);
    }
    if (status)
        log_error("%s", error.text);
    log_stop_writer();
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
