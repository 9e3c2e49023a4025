#include "selftest/plan.h"

#include "selftest/test.h"
#include "wire/nid.h"

#define DEFAULT_CONCURRENCY 8
#define DEFAULT_RUN_MS 3000
#define DEFAULT_TIMEOUT_MS 10000

struct sizes {
    uint32_t count;
    uint32_t lengths[PLAN_SIZES_MAX];
};

struct choice {
    bool chosen[3]; /* ping, then by enum selftest_direction */
};

static const char *const test_names[] = {
    "ping", [SELFTEST_READ] = "read", [SELFTEST_WRITE] = "write"};

static int for_each_item(const char *list, int (*take)(void *result, char *item), void *result)
{
    char *copy = strdup(list);
    int status = copy ? EXIT_SUCCESS : FAILURE("out of memory");
    for (char *rest = copy; rest && !status;)
        status = take(result, strsep(&rest, ","));
    free(copy);
    return status;
}

bool group_has(const struct group *group, uint64_t nid)
{
    for (uint32_t i = 0; i < group->count; i++)
        if (group->nids[i] == nid)
            return true;
    return false;
}

static int take_nid(void *result, char *text)
{
    struct group *group = result;
    struct efalnet_nid parsed;
    struct nid nid;
    int status = parse_nid(text, &parsed);
    if (status)
        return status;
    memcpy(&nid, &parsed, sizeof nid);
    if (nid_is_large(&nid))
        return MISUSE("%s is a large NID, and lnet_selftest has room only for small ones; name the "
                      "node by one with a 4-byte address",
                      text);
    /* On a remote client the loopback NID would name that client, which is not a server. */
    if (nid.type == NET_TYPE_LO)
        return MISUSE("%s is a different node to everyone; use a NID from 'efalnetctl net show'",
                      text);
    if (group_has(group, nid_to_small(&nid)))
        return EXIT_SUCCESS;
    if (group->count == SELFTEST_DESTINATIONS_MAX)
        return MISUSE("a test has at most %u servers and as many clients; split it",
                      SELFTEST_DESTINATIONS_MAX);
    group->nids[group->count++] = nid_to_small(&nid);
    return EXIT_SUCCESS;
}

static int parse_size(const char *text, uint32_t *length)
{
    uint64_t number;
    const char *end = number_scan(text, &number);
    end = end ? unit_scan(end, &number) : NULL;
    if (!end || *end || number > EFALNET_MTU)
        return MISUSE("--size takes sizes up to 1M, as in 4096, 4K,64K or 4K..1M, not '%s'", text);
    *length = (uint32_t)number;
    if (!selftest_length_is_safe(*length))
        return MISUSE("a size of %u would crash a kernel node; use a multiple of 8, from 8 up",
                      *length);
    return EXIT_SUCCESS;
}

static int add_size(struct sizes *sizes, uint32_t length)
{
    if (sizes->count == PLAN_SIZES_MAX)
        return MISUSE("--size takes at most %u sizes; split the sweep", PLAN_SIZES_MAX);
    sizes->lengths[sizes->count++] = length;
    return EXIT_SUCCESS;
}

/* A size, or FIRST..LAST, which doubles. */
static int take_sizes(void *sizes, char *text)
{
    char *dots = strstr(text, "..");
    if (dots)
        *dots = '\0';
    uint32_t first = 0;
    uint32_t last = 0;
    int status = parse_size(text, &first);
    if (!status)
        status = parse_size(dots ? dots + 2 : text, &last);
    if (!status && first > last)
        status = MISUSE("a sweep goes upwards; write --size %u..%u", last, first);
    for (uint32_t length = first; !status && length < last; length *= 2)
        status = add_size(sizes, length);
    return status ? status : add_size(sizes, last);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): for_each_item() sets the type. */
static int take_test(void *result, char *name)
{
    struct choice *choice = result;
    for (size_t i = 0; i < ARRAY_LENGTH(test_names); i++) {
        if (strcmp(name, test_names[i]) == 0) {
            choice->chosen[i] = true;
            return EXIT_SUCCESS;
        }
    }
    return MISUSE("--test takes ping, read or write, not '%s'", name);
}

static int parse_check(const char *name, uint32_t *check)
{
    static const char *const names[] = {
        [SELFTEST_CHECK_NONE] = "none",
        [SELFTEST_CHECK_SIMPLE] = "simple",
        [SELFTEST_CHECK_FULL] = "full",
    };
    for (*check = SELFTEST_CHECK_NONE; *check < ARRAY_LENGTH(names); ++*check)
        if (strcmp(name, names[*check]) == 0)
            return EXIT_SUCCESS;
    return MISUSE("--check takes none, simple or full, not '%s'", name);
}

static const char *text_or(const struct arguments *arguments, enum option_id option,
                           const char *otherwise)
{
    return arguments->text[option] ? arguments->text[option] : otherwise;
}

static int read_steps(struct plan *plan, const struct arguments *arguments)
{
    struct choice choice = {0};
    struct sizes sizes = {0};
    uint32_t check = 0;
    int status = for_each_item(text_or(arguments, OPTION_TEST, "read"), take_test, &choice);
    if (!status)
        status = for_each_item(text_or(arguments, OPTION_SIZE, "1M"), take_sizes, &sizes);
    if (!status)
        status = parse_check(plan->check, &check);
    if (status)
        return status;

    if (choice.chosen[0])
        plan->steps[plan->step_count++] = (struct step){test_names[0], SELFTEST_PING, {0}};
    for (uint32_t direction = SELFTEST_READ; direction <= SELFTEST_WRITE; direction++) {
        for (uint32_t i = 0; choice.chosen[direction] && i < sizes.count; i++) {
            struct selftest_bulk bulk = {direction, check, .length = sizes.lengths[i]};
            plan->steps[plan->step_count++] =
                (struct step){test_names[direction], SELFTEST_BRW, bulk};
        }
    }
    return EXIT_SUCCESS;
}

int plan_read(struct plan *plan, const struct arguments *arguments)
{
    *plan = (struct plan){
        .check = text_or(arguments, OPTION_CHECK, "none"),
        .concurrency =
            (uint32_t)arguments_number(arguments, OPTION_CONCURRENCY, DEFAULT_CONCURRENCY),
        .run_ms = (uint32_t)arguments_number(arguments, OPTION_SECONDS, DEFAULT_RUN_MS),
        .timeout_ms = (uint32_t)arguments_number(arguments, OPTION_TIMEOUT, DEFAULT_TIMEOUT_MS),
        .force = arguments->given & WITH(FORCE),
    };
    int status = read_steps(plan, arguments);
    for (int i = 0; i < arguments->word_count && !status; i++)
        status = for_each_item(arguments->words[i], take_nid, &plan->servers);
    if (!status && arguments->text[OPTION_FROM])
        status = for_each_item(arguments->text[OPTION_FROM], take_nid, &plan->clients);
    if (!status && plan->servers.count * plan->concurrency > UNITS_MAX)
        status = MISUSE("a client keeps at most %u requests in flight; for %u servers, use "
                        "--concurrency %u or less",
                        UNITS_MAX, plan->servers.count, UNITS_MAX / plan->servers.count);
    return status;
}
