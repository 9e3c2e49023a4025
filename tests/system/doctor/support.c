#include "support.h"

#include <errno.h>
#include <sched.h>
#include <string.h>

void expect_result(json_t *checks, const char *start, const char *part, int line)
{
    const char *all = "";
    bool found = false;
    json_t *check;
    size_t index;

    json_array_foreach(checks, index, check) {
        const char *result = text_at(check, "result");
        const char *text =
            text_of("%s %s: %s", result, text_at(check, "check"), text_at(check, "finding"));

        if (strcmp(result, "failed") == 0 || strcmp(result, "warning") == 0)
            text = text_of("%s / %s / %s", text, text_at(check, "cause"), text_at(check, "remedy"));
        found |= strncmp(text, start, strlen(start)) == 0 && strstr(text, part);
        all = text_of("%s\n%s", all, text);
    }
    cr_expect(found, "line %d: no '%s' with '%s' in%s", line, start, part, all);
}

const char *checks_with(json_t *checks, const char *result)
{
    const char *list = "";
    json_t *check;
    size_t index;

    json_array_foreach(checks, index, check) {
        if (strcmp(text_at(check, "result"), result) == 0)
            list = text_of("%s%s%s", list, *list ? "," : "", text_at(check, "check"));
    }
    return list;
}

void shell(const char *command)
{
    process_expect(process_run((struct command){.words = WORDS("sh", "-ec", command)}), 0);
}

void enter_own_network(void)
{
    if (unshare(CLONE_NEWNET) != 0) {
        cr_assert_eq(errno, EPERM, "cannot make a network namespace: %s", strerror(errno));
        cr_skip_test("network namespaces need CAP_SYS_ADMIN");
    }
    shell("ip link set lo up");
}

json_t *doctor(const struct daemon *daemon, const char *const *words)
{
    const char *all[16] = {efalnetctl_path,     "doctor",   "--json",           "--socket",
                           daemon->socket_path, "--config", daemon->config_path};
    struct command command = daemon->command; /* with its user, its limits and its devices */

    for (size_t count = 7; words && *words;)
        all[count++] = *words++;
    command.words = all;
    struct process *process = process_run(command);
    json_t *checks = json_at(json_parse(process_output(process, NULL)), "doctor");

    process_expect(process, *checks_with(checks, "failed") ? 1 : 0);
    return checks;
}
