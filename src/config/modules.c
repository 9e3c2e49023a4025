/* The options of LNet's kernel modules, from a file of modprobe's. */
#include "config/nearest.h"
#include "config/sections.h"

#define GLOBAL_PREFIX "lnet_"
#define LONG_NAME 6 /* from this length, two wrong letters still make no other option */

/* Others are noted. The kernel would ignore a misspelt one, and come up on the wrong network. */
static void check_options(struct value module, const char *const *known)
{
    for (size_t i = 0; i < value_pair_count(module); i++) {
        struct value option = value_pair(module, i);
        struct nearest nearest = {.wanted = option.key};

        nearest_consider(&nearest, known);
        if (strcmp(nearest.word, option.key) == 0)
            continue;
        if (nearest.distance <= (strlen(nearest.word) >= LONG_NAME ? 2 : 1))
            value_fail(option, "unknown option; did you mean '%s'?", nearest.word);
        value_note(option);
    }
}

/* As in the kernel, the last one counts. */
static struct value option_of(struct value module, const char *name)
{
    struct value option = {.document = module.document, .key = name};

    for (size_t i = 0; i < value_pair_count(module); i++)
        if (strcmp(value_pair(module, i).key, name) == 0)
            option = value_pair(module, i);
    return option;
}

/* Likewise, but an empty text stands for no option. */
static struct value text_option_of(struct value module, const char *name)
{
    struct value option = option_of(module, name);

    if (option.node && option.node->data.scalar.length == 0)
        option.node = NULL;
    return option;
}

/* Adds their names to `known`. As in the section `efalnetd`, a deletion only checks them. */
static void read_lnd_settings(struct value module, struct key_list *known, struct edit *edit)
{
    for (size_t i = 0; i < lnd_count; i++) {
        for (size_t j = 0; lnds[i]->settings[j].key; j++) {
            const struct lnd_parameter *setting = &lnds[i]->settings[j];
            uint32_t *value = &edit->config->lnd_settings[i][j];

            if (!setting->module || strcmp(setting->module, module.key) != 0)
                continue;
            key_list_add(known, WORDS(setting->option));
            config_read_lnd_setting(option_of(module, setting->option), setting,
                                    edit->action == CONFIG_ADD ? value : &(uint32_t){0});
        }
    }
}

static void read_tunables(struct value module, const struct lnet_lnd *lnd, struct lnd_ni_config *ni)
{
    for (size_t i = 0; i < value_pair_count(module); i++)
        config_read_tunable(value_pair(module, i), lnd, ni);
}

static void read_lnd_module(struct value module, const struct lnet_lnd *lnd, struct edit *edit)
{
    struct config *config = edit->config;
    struct key_list known = {{COMMON_TUNABLES}, 3};
    struct lnd_ni_config unused = config_ni_default(net_make(lnd->net_type, 0));

    for (const struct lnd_parameter *tunable = lnd->tunables; tunable->key; tunable++)
        key_list_add(&known, WORDS(config_option_of(tunable)));
    for (size_t i = 0; i < known.count && config->finds_nis && lnd->finder; i++)
        if (option_of(module, known.keys[i]).node)
            value_fail(option_of(module, known.keys[i]),
                       "name its interfaces, with 'options lnet networks=%s'", lnd_name(lnd).text);
    read_lnd_settings(module, &known, edit);
    check_options(module, known.keys);
    read_tunables(module, lnd, &unused);
    for (size_t i = 0; i < config->ni_count && edit->action == CONFIG_ADD; i++)
        if (net_type(config->nis[i].net) == lnd->net_type)
            read_tunables(module, lnd, &config->nis[i]);
}

static void read_settings(struct value lnet, struct edit *edit)
{
    struct key_list known = {0};
    struct value no_discovery = option_of(lnet, "lnet_peer_discovery_disabled");

    key_list_add(&known, WORDS("networks", "ip2nets", "routes", "forwarding", no_discovery.key));
    for (const char *const *name = WORDS("lnet_transaction_timeout", "lnet_retry_count",
                                         "lnet_health_sensitivity", "lnet_recovery_interval");
         *name; name++) {
        key_list_add(&known, WORDS(*name));
        config_read_global_number(option_of(lnet, *name), *name + strlen(GLOBAL_PREFIX), edit);
    }
    if (value_is_present(no_discovery))
        edit->config->discovery = !value_flag(no_discovery, false) || edit->action == CONFIG_DELETE;
    read_lnd_settings(lnet, &known, edit);
    check_options(lnet, known.keys);
}

static void read_lnet_module(struct value lnet, struct edit *edit)
{
    struct value networks = text_option_of(lnet, "networks");
    struct value ip2nets = text_option_of(lnet, "ip2nets");
    const struct value no_tunables = {.document = lnet.document};

    read_settings(lnet, edit);
    if (networks.node && ip2nets.node)
        value_fail(ip2nets, "give either 'networks' or 'ip2nets'");
    if (networks.node || ip2nets.node)
        config_read_rule_text(networks.node ? networks : ip2nets, no_tunables, edit);

    bool is_gateway = config_read_route_text(text_option_of(lnet, "routes"), edit);
    int forwarding =
        value_choice(text_option_of(lnet, "forwarding"), WORDS("disabled", "enabled"), -1);
    if (forwarding >= 0 || is_gateway)
        edit->config->routing = forwarding != 0 && edit->action == CONFIG_ADD;
}

static const struct lnet_lnd *lnd_of_module(const char *name)
{
    for (size_t i = 0; i < lnd_count; i++)
        if (lnds[i]->kernel_module && strcmp(lnds[i]->kernel_module, name) == 0)
            return lnds[i];
    return NULL;
}

/* Under another module's name they would be ignored, and the node be on the wrong network. */
static void refuse_networks(struct value module)
{
    for (const char *const *name = WORDS("networks", "ip2nets", "routes"); *name; name++)
        if (option_of(module, *name).node)
            value_fail(option_of(module, *name), "it belongs on a line 'options lnet', not '%s'",
                       module.key);
}

void config_read_modules(struct value root, struct edit *edit)
{
    read_lnet_module(value_member(root, "lnet"), edit);
    for (size_t i = 0; i < value_pair_count(root); i++) {
        struct value module = value_pair(root, i);

        if (strcmp(module.key, "lnet") == 0)
            continue;
        refuse_networks(module);
        if (lnd_of_module(module.key))
            read_lnd_module(module, lnd_of_module(module.key), edit);
        else
            value_note(module);
    }
}
