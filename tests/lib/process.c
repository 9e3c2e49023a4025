#include "harness.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORDS_MAX 64
#define CANNOT_RUN 127
#define BY_SIGNAL 128

static void end_process(void *object)
{
    struct process *process = object;

    if (!process->ended) {
        kill(process->pid, SIGKILL);
        waitpid(process->pid, NULL, 0);
    }
}

static size_t append_words(const char **all, size_t count, const char *const *words)
{
    for (; words && *words; words++) {
        if (count == WORDS_MAX)
            cr_assert_fail("a command has over %d words", WORDS_MAX);
        all[count++] = *words;
    }
    return count;
}

static int open_stream(const char *path, int flags)
{
    int file = open(path, flags | O_CLOEXEC, 0600);

    if (file < 0)
        cr_assert_fail("cannot open %s", path);
    return file;
}

static _Noreturn void become(const char **words, const char *const *environment,
                             const int streams[3], pid_t parent)
{
    const char *program = words[0];
    sigset_t none;

    if (!program || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(CANNOT_RUN);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int stream = 0; stream < 3; stream++)
        dup2(streams[stream], stream);
    /* These are meant for the test's own process; a Criterion program would take them as its. */
    unsetenv("LD_PRELOAD");
    unsetenv("BXFI_MAP");
    unsetenv("NOTIFY_SOCKET");
    unsetenv("STATE_DIRECTORY");
    for (; environment && *environment; environment++)
        putenv((char *)*environment);
    execvp(program, (char **)words);
    perror(program);
    _exit(CANNOT_RUN);
}

struct process *process_start(struct command command)
{
    static unsigned serial;
    const char *words[WORDS_MAX + 1] = {0};
    struct process *process = zeroed(sizeof *process);
    pid_t parent = getpid();

    append_words(words, append_words(words, 0, command.prefix), command.words);
    process->name = text_of("%s", command.words[0]);
    process->output_path = scratch_path(text_of("%u.out", ++serial));
    process->errors_path = scratch_path(text_of("%u.err", serial));

    const int streams[] = {
        open_stream(command.input ? command.input : "/dev/null", O_RDONLY),
        open_stream(process->output_path, O_WRONLY | O_CREAT | O_APPEND),
        open_stream(process->errors_path, O_WRONLY | O_CREAT | O_APPEND),
    };
    process->pid = fork();
    if (process->pid == 0)
        become(words, command.environment, streams, parent);
    for (int stream = 0; stream < 3; stream++)
        close(streams[stream]);
    cr_assert_gt(process->pid, 0, "cannot start %s", process->name);
    return keep(process, end_process);
}

struct process *process_run(struct command command)
{
    struct process *process = process_start(command);

    process_wait(process);
    return process;
}

bool process_has_ended(struct process *process)
{
    int status;

    if (!process->ended && waitpid(process->pid, &status, WNOHANG) == process->pid) {
        process->ended = true;
        process->status = WIFEXITED(status) ? WEXITSTATUS(status) : BY_SIGNAL + WTERMSIG(status);
    }
    return process->ended;
}

int process_wait(struct process *process)
{
    for (int64_t until = clock_ms() + PATIENCE_MS; !process_has_ended(process);) {
        if (clock_ms() > until)
            cr_assert_fail("%s does not end:\n%s", process->name, process_errors(process));
        usleep(1000);
    }
    return process->status;
}

/* Criterion cuts long messages, and a sanitizer's report is long. */
static void fail_with_errors(const struct process *process, const char *what)
{
    fprintf(stderr, "Standard error of %s:\n%s", process->name, process_errors(process));
    cr_assert_fail("%s %s", process->name, what);
}

struct process *process_expect(struct process *process, int status)
{
    if (process_wait(process) != status)
        fail_with_errors(process, text_of("ended with %d, not %d", process->status, status));
    return process;
}

static void send_signal(struct process *process, int number)
{
    if (process_has_ended(process))
        fail_with_errors(process, text_of("has already ended, with %d", process->status));
    kill(process->pid, number);
}

struct process *process_stop(struct process *process)
{
    send_signal(process, SIGCONT); /* first, or it may undo the stop that LeakSanitizer waits for */
    kill(process->pid, SIGTERM);
    return process_expect(process, 0);
}

void process_kill(struct process *process)
{
    send_signal(process, SIGKILL);
    process_expect(process, BY_SIGNAL + SIGKILL);
}

void process_pause(struct process *process)
{
    siginfo_t change;

    send_signal(process, SIGSTOP);
    cr_assert_eq(waitid(P_PID, process->pid, &change, WSTOPPED | WEXITED | WNOWAIT), 0);
    cr_assert_eq(change.si_code, CLD_STOPPED);
}

void process_resume(struct process *process)
{
    send_signal(process, SIGCONT);
}

char *process_output(const struct process *process, size_t *length)
{
    return file_read(process->output_path, length);
}

char *process_errors(const struct process *process)
{
    return file_read(process->errors_path, NULL);
}

struct process *process_await(struct process *process, const char *text)
{
    for (int64_t until = clock_ms() + PATIENCE_MS;; usleep(3000)) {
        bool too_late = process_has_ended(process) || clock_ms() > until;

        if (strstr(process_errors(process), text))
            return process;
        if (too_late)
            fail_with_errors(process, text_of("did not say '%s'", text));
    }
}

json_t *process_json(struct process *process)
{
    return json_parse(process_output(process_expect(process, 0), NULL));
}

void assert_ends(struct process *process, int status, const char *cause)
{
    const char *errors = process_errors(process_expect(process, status));

    ASSERT_CONTAINS(errors, cause);
    cr_assert_eq(strcspn(errors, "\n") + 1, strlen(errors), "not one line:\n%s", errors);
}

void assert_fails(struct process *process, int status, const char *cause)
{
    assert_ends(process, status, cause);
    cr_assert_str_empty(process_output(process, NULL));
}

void skip_without_namespaces(void)
{
    if (process_run((struct command){.words = WORDS("unshare", "-rn", "true")})->status != 0)
        cr_skip_test("this host does not allow network namespaces");
}
