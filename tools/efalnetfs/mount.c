/* A mount's beginning and end. */
#include "efalnetfs/interrupt.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

/* The kernel asks for this in reads of 1 MiB that run at once, and so span the stripes. */
#define READ_AHEAD_KIB "16384"

struct session {
    struct mount mount;
    struct fuse_session *fuse;
};

static int create_session(struct session *session)
{
    struct fuse_args arguments = FUSE_ARGS_INIT(0, NULL);
    char *options = NULL;
    char source[PATH_MAX];

    snprintf(source, sizeof source, "fsname=%s", session->mount.options->source);
    /* The kernel checks rights too, since it lets a user into pages that another has read. */
    if (fuse_opt_add_opt(&options, "ro,nosuid,nodev,default_permissions,subtype=efalnetfs") == 0 &&
        (geteuid() != 0 || fuse_opt_add_opt(&options, "allow_other") == 0) &&
        fuse_opt_add_opt_escaped(&options, source) == 0 &&
        fuse_opt_add_arg(&arguments, "efalnetfs") == 0 && fuse_opt_add_arg(&arguments, "-o") == 0 &&
        fuse_opt_add_arg(&arguments, options) == 0)
        session->fuse = fuse_session_new(&arguments, &mount_operations, sizeof mount_operations,
                                         &session->mount);
    fuse_opt_free_args(&arguments);
    free(options);
    return session->fuse ? EXIT_SUCCESS : complain(session->mount.directory, "cannot start FUSE");
}

/* FUSE itself can only lower the read-ahead, from 128 KiB. */
static void raise_read_ahead(const char *directory, dev_t device)
{
    char path[64];
    struct error error;

    snprintf(path, sizeof path, "/sys/class/bdi/%u:%u/read_ahead_kb", major(device), minor(device));
    int fd = open(path, O_WRONLY | O_CLOEXEC);

    if (fd < 0 || write(fd, READ_AHEAD_KIB, strlen(READ_AHEAD_KIB)) < 0) {
        error_format(&error, "reading will be slow until root writes %s to %s: %s", READ_AHEAD_KIB,
                     path, strerror(errno));
        complain(directory, error.text);
    }
    if (fd >= 0)
        close(fd);
}

static void announce(const struct options *options)
{
    sd_notify(0, "READY=1");
    if (options->ready_fd < 0) {
        fputs("mounted\n", stderr);
        return;
    }
    /* Whoever ran mount(8) may be reading our output to its end. */
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    complain_to_syslog();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    close(null);
    if (chdir("/") || write(options->ready_fd, "", 1) < 0)
        complain(options->destination, strerror(errno));
}

/* It runs beside the loop, which must answer its stat(). */
static void *finish_mounting(void *context)
{
    const struct session *session = context;
    struct stat root;

    if (stat(session->mount.directory, &root) == 0)
        raise_read_ahead(session->mount.directory, root.st_dev);
    announce(session->mount.options);
    return NULL;
}

static int serve(struct session *session)
{
    pthread_t finisher;

    if (fuse_session_mount(session->fuse, session->mount.directory))
        return complain(session->mount.directory, "cannot mount there");
    session->mount.fd = fuse_session_fd(session->fuse);
    lustre_allow_interrupts(session->mount.fs, is_interrupted);
    int started = -pthread_create(&finisher, NULL, finish_mounting, session);
    int status = started ? started : loop_run(session->fuse);

    fuse_session_unmount(session->fuse);
    if (!started)
        pthread_join(finisher, NULL);
    return status < 0 ? complain(session->mount.directory, strerror(-status)) : EXIT_SUCCESS;
}

static int find_root(struct caller *caller, const char *path, struct mount *mount)
{
    struct inode root = {0};
    int status = lustre_resolve(caller, path, true, &root);

    if (!status && !S_ISDIR(root.mode))
        status = FAIL(&caller->error, -ENOTDIR, "%s", strerror(ENOTDIR));
    if (!status && !(mount->root = node_get(&root, fid_inode_number(root.fid))))
        status = OUT_OF_MEMORY(&caller->error);
    if (!status)
        node_store(mount->root, &root, nodes_ticket());
    inode_free(&root);
    return status ? complain(mount->options->source, caller->error.text) : EXIT_SUCCESS;
}

int command_mount(struct caller *caller, const char *path, const struct options *options)
{
    struct session session = {.mount = {.fs = caller->fs,
                                        .options = options,
                                        .directory = realpath(options->destination, NULL)}};

    if (!session.mount.directory)
        return complain(options->destination, strerror(errno));
    int result = find_root(caller, path, &session.mount);

    if (!result)
        result = create_session(&session);
    if (!result) {
        result = serve(&session);
        fuse_session_destroy(session.fuse);
    }
    nodes_free();
    free(session.mount.directory);
    return result;
}
