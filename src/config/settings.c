/* The sections `global` and `efalnetd`. */
#include "config/nearest.h"
#include "config/sections.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

static struct key_list daemon_keys(void)
{
    struct key_list list = {{"workers", "cpus", "router_memory_mib"}, 3};

    for (size_t i = 0; i < lnd_count; i++)
        for (const struct lnd_parameter *setting = lnds[i]->settings; setting->key; setting++)
            key_list_add(&list, WORDS(setting->key));
    key_list_add(&list, WORDS("state_directory", "admin_group", "lustre_group", "reserved_portals",
                              "user_limits"));
    return list;
}

uint32_t config_lnd_setting(const struct config *config, const char *key)
{
    for (size_t i = 0; i < lnd_count; i++)
        for (size_t j = 0; lnds[i]->settings[j].key; j++)
            if (strcmp(lnds[i]->settings[j].key, key) == 0)
                return config->lnd_settings[i][j];
    abort(); /* no LND declares the key */
}

const char *config_section_of(const char *key)
{
    struct nearest nearest = {.wanted = key};
    const struct key_list list = daemon_keys();

    nearest_consider(&nearest, list.keys);
    return nearest_is_close(&nearest) ? "efalnetd" : "global";
}

static void read_number(struct value map, const char *key, uint32_t low, uint32_t high,
                        uint32_t *setting)
{
    *setting = (uint32_t)value_number(value_member(map, key), low, high, *setting);
}

static void read_flag(struct value map, const char *key, bool *setting)
{
    *setting = value_flag(value_member(map, key), *setting);
}

static const struct global_number {
    const char *key;
    uint32_t low;
    uint32_t high;
    size_t offset; /* in struct config */
} global_numbers[] = {
    {"transaction_timeout", 1, 86400, offsetof(struct config, transaction_timeout)},
    {"retry_count", 0, 255, offsetof(struct config, retry_count)},
    {"health_sensitivity", 0, 1000, offsetof(struct config, health_sensitivity)},
    {"recovery_interval", 1, 86400, offsetof(struct config, recovery_interval)},
    {"response_tracking", 0, 3, offsetof(struct config, response_tracking)},
};

static uint32_t *setting_in(struct config *config, const struct global_number *number)
{
    return (uint32_t *)((char *)config + number->offset);
}

/* To delete a setting is to give it its default. */
void config_read_global_number(struct value value, const char *key, struct edit *edit)
{
    const struct global_number *number = global_numbers;
    struct config usual = config_default();

    while (strcmp(number->key, key) != 0)
        number++;
    uint32_t *setting = setting_in(edit->config, number);

    *setting = (uint32_t)value_number(value, number->low, number->high, *setting);
    if (edit->action == CONFIG_DELETE && value.node)
        *setting = *setting_in(&usual, number);
}

void config_read_global(struct value map, struct edit *edit)
{
    const struct config usual = config_default();
    struct config *config = edit->config;

    CHECK_KEYS(map,
               WORDS("transaction_timeout", "retry_count", "health_sensitivity",
                     "recovery_interval", "discovery"),
               .kernel = WORDS("numa_range", "max_interfaces", "max_intf", "drop_asym_route",
                               "router_sensitivity", "lnd_timeout", "response_tracking",
                               "recovery_limit", "max_recovery_ping_interval"),
               .reports = WORDS("seq_no"));
    for (size_t i = 0; i < ARRAY_LENGTH(global_numbers); i++)
        config_read_global_number(value_member(map, global_numbers[i].key), global_numbers[i].key,
                                  edit);
    read_flag(map, "discovery", &config->discovery);
    if (edit->action == CONFIG_DELETE && value_member(map, "discovery").node)
        config->discovery = usual.discovery;
}

static void read_cpus(struct value list, struct config *config)
{
    if (!value_is_present(list))
        return;
    if (value_is_empty(list))
        value_fail(list, "no value is given");
    free(config->cpus);
    config->cpu_count = value_series_length(list, CPU_SETSIZE);
    config->cpus = value_allocate(list, config->cpu_count, sizeof *config->cpus);
    for (size_t i = 0; config->cpus && i < config->cpu_count; i++)
        config->cpus[i] = (uint32_t)value_number(value_series_item(list, i), 0, CPU_SETSIZE - 1, 0);
}

static void read_state_directory(struct value value, struct config *config)
{
    const char *text = value_text(value);

    if (!text)
        return;
    if ((text[0] != '/' && strcmp(text, CONFIG_NO_STATE) != 0) || strlen(text) >= PATH_MAX)
        value_refuse(value, "expected none, or an absolute path of less than %d bytes", PATH_MAX);

    size_t size = strlen(text) + 1;
    free(config->state_directory);
    config->state_directory = value_allocate(value, size, 1);
    if (config->state_directory)
        memcpy(config->state_directory, text, size);
}

static gid_t look_up_group(struct value value, const char *name)
{
    const size_t size = 1U << 20; /* for the names of its members */
    char *buffer = value_allocate(value, size, 1);
    struct group group = {0};
    struct group *found = NULL;

    if (buffer && (getgrnam_r(name, &group, buffer, size, &found) != 0 || !found))
        value_refuse(value, "this host knows no such group; create it, or give a number");
    free(buffer);
    return group.gr_gid;
}

static uid_t look_up_user(struct value value, const char *name)
{
    char buffer[16384];
    struct passwd user = {0};
    struct passwd *found = NULL;

    if (getpwnam_r(name, &user, buffer, sizeof buffer, &found) != 0 || !found)
        value_refuse(value, "this host knows no such user; create it, or give a number");
    return user.pw_uid;
}

/* A user or a group, by name or by number. */
static id_t read_id(struct value value, const char *text, bool is_group)
{
    if (strlen(text) >= POLICY_NAME_SIZE)
        value_refuse(value, "expected a name of at most %u characters", POLICY_NAME_SIZE - 1);
    if (text[strspn(text, "-0123456789")] == '\0')
        return (id_t)value_number(value, 0, UINT32_MAX - 1, 0);
    return is_group ? look_up_group(value, text) : look_up_user(value, text);
}

static void read_reservation(struct value map, struct server_policy *policy)
{
    CHECK_KEYS(map, WORDS("portal", "user", "group"));
    struct value portal = value_required(map, "portal");
    struct portal_reservation *reservation =
        &policy->reserved_portals[value_number(portal, 1, POLICY_PORTALS - 1, 0)];
    bool is_group = value_is_present(value_member(map, "group"));

    if (is_group == value_is_present(value_member(map, "user")))
        value_fail(map, "give either a user or a group");
    if (reservation->kind != NOT_RESERVED)
        value_refuse(portal, "it is listed twice");
    struct value owner = value_member(map, is_group ? "group" : "user");
    const char *text = value_text(owner);

    if (!text)
        return;
    reservation->kind = is_group ? RESERVED_FOR_GROUP : RESERVED_FOR_USER;
    reservation->id = read_id(owner, text, is_group);
    snprintf(reservation->name, sizeof reservation->name, "%s", text);
}

static void read_reserved_portals(struct value list, struct server_policy *policy)
{
    if (!value_is_present(list))
        return;
    size_t count = value_length(list, POLICY_PORTALS - 1);

    memset(policy->reserved_portals, 0, sizeof policy->reserved_portals);
    for (size_t i = 0; i < count; i++)
        read_reservation(value_item(list, i), policy);
}

static void read_group(struct value value, struct policy_group *group)
{
    const char *text = value_text(value);

    if (!text)
        return;
    snprintf(group->name, sizeof group->name, "%s", text);
    group->is_set = strcmp(text, "none") != 0;
    if (group->is_set)
        group->id = read_id(value, text, true);
}

static void read_user_limits(struct value map, struct user_limits *limits)
{
    uint32_t mebibytes = (uint32_t)(limits->memory >> 20);

    CHECK_KEYS(map, WORDS("connections", "memory_mib", "entries", "operations"));
    read_number(map, "connections", 0, UINT32_MAX, &limits->connections);
    read_number(map, "memory_mib", 0, UINT32_MAX, &mebibytes);
    read_number(map, "entries", 0, UINT32_MAX, &limits->entries);
    read_number(map, "operations", 0, UINT32_MAX, &limits->operations);
    limits->memory = (uint64_t)mebibytes << 20;
}

void config_read_lnd_setting(struct value value, const struct lnd_parameter *setting,
                             uint32_t *result)
{
    if (setting->is_flag)
        *result = value_flag(value, *result);
    else if (setting->choices)
        *result = value_choice(value, setting->choices, (int)*result);
    else
        *result = (uint32_t)value_number(value, setting->low, setting->high, *result);
}

static void read_daemon(struct value map, struct config *config)
{
    const struct key_list list = daemon_keys();

    CHECK_KEYS(map, list.keys);
    read_number(map, "workers", 1, CONFIG_WORKERS_MAX, &config->workers);
    config->sets_workers |= value_is_present(value_member(map, "workers"));
    read_cpus(value_member(map, "cpus"), config);
    read_number(map, "router_memory_mib", 4, 1U << 20, &config->router_memory_mib);
    for (size_t i = 0; i < lnd_count; i++)
        for (size_t j = 0; lnds[i]->settings[j].key; j++)
            config_read_lnd_setting(value_member(map, lnds[i]->settings[j].key),
                                    &lnds[i]->settings[j], &config->lnd_settings[i][j]);
    read_state_directory(value_member(map, "state_directory"), config);
    read_group(value_member(map, "admin_group"), &config->policy.admin_group);
    read_group(value_member(map, "lustre_group"), &config->policy.lustre_group);
    read_reserved_portals(value_member(map, "reserved_portals"), &config->policy);
    read_user_limits(value_member(map, "user_limits"), &config->policy.limits);
}

/* A deletion only checks this section: it must not lift limits, or lock an administrator out. */
void config_read_daemon(struct value map, struct edit *edit)
{
    struct config scratch = config_default();

    read_daemon(map, edit->action == CONFIG_DELETE ? &scratch : edit->config);
    config_free(&scratch);
}

static bool has_same_cpus(const struct config *a, const struct config *b)
{
    return a->cpu_count == b->cpu_count &&
           (!a->cpu_count || memcmp(a->cpus, b->cpus, a->cpu_count * sizeof *a->cpus) == 0);
}

static bool is_same_path(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

const char *config_restart_key(const struct config *running, const struct config *wanted)
{
    if (running->workers != wanted->workers)
        return "workers";
    if (!has_same_cpus(running, wanted))
        return "cpus";
    for (size_t i = 0; i < lnd_count; i++)
        for (size_t j = 0; lnds[i]->settings[j].key; j++)
            if (lnds[i]->settings[j].takes_restart &&
                running->lnd_settings[i][j] != wanted->lnd_settings[i][j])
                return lnds[i]->settings[j].key;
    return is_same_path(running->state_directory, wanted->state_directory) ? NULL
                                                                           : "state_directory";
}
