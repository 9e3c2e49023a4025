/* The programs in examples/, from the build folder and against an installed tree. */
#include "lib/client.h"

#include <sys/stat.h>

static struct daemon *a;
static struct daemon *b;
static const char *b_nid;

static void start(void)
{
    a = daemon_start((struct daemon_options){0});
    b = daemon_start((struct daemon_options){0});
    b_nid = daemon_nid_text(b, "efa");
}

TestSuite(examples, .init = start, .fini = daemons_stop);

/* compat/run sets these variables to the folders of an earlier release. */
static const char *example(const char *name)
{
    bool is_script = strchr(name, '.');
    const char *root = getenv(is_script ? "EXAMPLES_SOURCE" : "EXAMPLES_BUILD");
    const char *own = is_script ? SOURCE_ROOT : BUILD_ROOT;

    return text_of("%s/examples/%s", root ? root : own, name);
}

static const char *socket_setting(const struct daemon *daemon)
{
    return text_of("EFALNET_SOCKET=%s", daemon->socket_path);
}

static struct process *start_on(const struct daemon *daemon, const char *const *words)
{
    return process_start(
        (struct command){.words = words, .environment = WORDS(socket_setting(daemon))});
}

static struct process *start_python(const struct daemon *daemon, const char *input,
                                    const char *const *words)
{
    /* Isolated and without site packages, so that only the standard library is there. */
    return process_start((struct command){
        .prefix = WORDS("python3", "-I", "-S", example("client.py")),
        .words = words,
        .environment = WORDS(socket_setting(daemon)),
        .input = input,
    });
}

static void assert_prints(struct process *process, const char *output)
{
    cr_assert_str_eq(process_output(process_expect(process, 0), NULL), output);
}

Test(examples, the_first_program)
{
    assert_prints(start_on(a, WORDS(example("hello"))), "hello, LNet\n");
    daemon_stop(a);
    assert_fails(start_on(a, WORDS(example("hello"))), 1, a->socket_path);
}

Test(examples, request_and_reply)
{
    struct process *server = process_await(start_on(b, WORDS(example("reply"), "2")), "listening");
    struct process *first = start_on(a, WORDS(example("request"), b_nid, "first"));
    struct process *second = start_on(a, WORDS(example("request"), b_nid, "and second"));

    assert_prints(first, "FIRST\n");
    assert_prints(second, "AND SECOND\n");
    process_expect(server, 0);
    assert_fails(start_on(a, WORDS(example("request"), "nobody", "text")), 1, "is not a NID");
}

Test(examples, file_copy)
{
    static const size_t sizes[] = {0, 10 * EFALNET_MTU + 12345};

    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        const char *original = pattern_file("original", sizes[i]);
        const char *copy = scratch_path("copy");
        struct process *receiver = start_on(b, WORDS(example("copy"), "receive", copy));

        process_await(receiver, "listening");
        process_expect(start_on(a, WORDS(example("copy"), "send", b_nid, original)), 0);
        process_expect(receiver, 0);
        assert_same_files(copy, original);
    }
}

Test(examples, since_0_1_the_checkpoint_service)
{
    const char *original = pattern_file("original", 17 * EFALNET_MTU + 1);
    const char *program = example("checkpoint");

    process_await(start_on(b, WORDS("env", "-C", scratch_path(""), program, "serve")), "listening");
    process_expect(start_on(a, WORDS(program, b_nid, original, "12")), 0);
    assert_same_files(scratch_path("12"), original);
    cr_assert_eq(mkdir(scratch_path("13"), 0700), 0);
    assert_fails(start_on(a, WORDS(program, b_nid, original, "13")), 1, "server: Is a directory");
}

Test(examples, the_python_client)
{
    const char *file = pattern_file("file", EFALNET_MTU);
    struct process *receiver = start_python(b, NULL, WORDS("receive", "40", "7"));
    struct process *server = ctl_start(b, WORDS("serve", "--portal", "41", "--match", "8", file));

    process_await(receiver, "listening");
    process_expect(start_python(a, file, WORDS("put", b_nid, "40", "7")), 0);
    assert_same_files(process_expect(receiver, 0)->output_path, file);

    process_await(server, "serving");
    struct process *get = start_python(a, NULL, WORDS("get", b_nid, "41", "8", "1048576"));
    assert_same_files(process_expect(get, 0)->output_path, file);
    assert_fails(start_python(a, file, WORDS("put", b_nid, "40", "7")), 1, "client.py: ");
    process_stop(server);
}

Test(examples, an_installed_tree_builds_and_runs_the_first_program)
{
    const char *root = scratch_path("root");
    const char *hello = scratch_path("hello");
    const char *const *environment =
        WORDS(text_of("PKG_CONFIG_SYSROOT_DIR=%s", root),
              text_of("PKG_CONFIG_LIBDIR=%s%s/pkgconfig", root, LIBDIR),
              text_of("LD_LIBRARY_PATH=%s%s", root, LIBDIR), socket_setting(a));
    const char *build =
        text_of("%s %s/examples/hello.c -o %s $(pkg-config --cflags --libs efalnet)", COMPILER,
                SOURCE_ROOT, hello);
    const char *ctl = text_of("%s%s/efalnetctl", root, BINDIR);
    const char *daemon = text_of("%s%s/efalnetd", root, BINDIR);
    const char *const *steps[] = {
        WORDS("meson", "install", "-C", BUILD_ROOT, "--no-rebuild", "--destdir", root),
        WORDS("sh", "-c", build),
        WORDS(daemon, "--check", "--config", text_of("%s%s", root, INSTALLED_CONFIG)),
        WORDS(ctl, "ping", b_nid),
    };

    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++)
        process_expect(
            process_start((struct command){.words = steps[i], .environment = environment}), 0);
    assert_prints(
        process_start((struct command){.words = WORDS(hello), .environment = environment}),
        "hello, LNet\n");

    const char *unit =
        file_read(text_of("%s%s/lib/systemd/system/efalnetd.service", root, PREFIX), NULL);
    ASSERT_CONTAINS(unit, "Type=notify\n");
    ASSERT_CONTAINS(unit, "ExecStart=" BINDIR "/efalnetd --config " INSTALLED_CONFIG "\n");
}
