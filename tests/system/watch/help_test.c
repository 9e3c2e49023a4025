/* Every command that --help lists has help of its own, with an example that is right. */
#include "support.h"

#include <wordexp.h>

#define EXAMPLE "\nExample: efalnetctl "
#define WORDS_MAX 40

/* An example gets no network, no EFA device, and the scratch folder to work in. */
static const char *const *confinement(void)
{
    static const char script[] = "{ [ ! -d /dev/infiniband ] || mount -t tmpfs none "
                                 "/dev/infiniband; } && cd \"$0\" || exit 2\n"
                                 "exec \"$@\"";
    static const char *words[] = {"unshare", "-rnm", "sh", "-c", script, NULL, NULL};

    words[5] = scratch_path(".");
    return words;
}

/* As a shell would split it, up to a pipe or a redirection. No path leaves the scratch folder. */
static struct process *start_line(const char *line, const char *const *prefix)
{
    const char *words[WORDS_MAX] = {efalnetctl_path};
    wordexp_t split;

    cr_assert_eq(wordexp(text_of("%.*s", (int)strcspn(line, "|<>\n"), line), &split, WRDE_NOCMD), 0,
                 "cannot split: %s", line);
    cr_assert_lt(split.we_wordc, WORDS_MAX - 1);
    for (size_t i = 0; i < split.we_wordc; i++) {
        const char *word = split.we_wordv[i];

        words[i + 1] = *word == '/' ? scratch_path(word) : text_of("%s", word);
    }
    wordfree(&split);
    return process_start((struct command){
        .prefix = prefix,
        .words = words,
        .environment = WORDS(text_of("EFALNET_SOCKET=%s", scratch_path("nothing.sock"))),
    });
}

static char *help_of(const char *name)
{
    return process_output(process_expect(start_line(text_of("%s --help", name), NULL), 0), NULL);
}

static void check_command(const char *name)
{
    const char *help = help_of(name);

    ASSERT_CONTAINS(help, text_of("Usage: efalnetctl %s", name));
    ASSERT_CONTAINS(help, EXAMPLE);
    const char *example = strstr(help, EXAMPLE) + strlen(EXAMPLE);
    ASSERT_CONTAINS(example, name);

    struct process *process = start_line(example, confinement());
    AWAIT(process_has_ended(process) || strstr(process_errors(process), "serving http"));
    if (!process->ended)
        process_stop(process);
    cr_expect_leq(process->status, 1, "%s%s", example, process_errors(process));
}

Test(help, every_command_has_an_example_that_is_right)
{
    char *rest = help_of("");
    unsigned count = 0;

    if (process_run((struct command){confinement(), .words = WORDS("true")})->status)
        cr_skip_test("namespaces are not permitted here");
    /* A name is in lower case, and its summary begins with a capital. */
    for (char *line; (line = strsep(&rest, "\n")) && strcmp(line, "Options:") != 0;) {
        if (strncmp(line, "  ", 2) != 0)
            continue;
        size_t length = strspn(line, "abcdefghijklmnopqrstuvwxyz0123456789_- ");

        while (line[length - 1] == ' ')
            length--;
        check_command(text_of("%.*s", (int)length - 2, line + 2));
        count++;
    }
    cr_assert_geq(count, 20);
}
