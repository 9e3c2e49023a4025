/* The keys `tunables`, `lnd tunables` and `CPT` of a network or an interface. */
#include "config/sections.h"

#include <ctype.h>
#include <stdlib.h>

#define CPTS_MAX 4096U

/* Some releases of lnetctl print one LND's tunables for every network. */
static const char *const kernel_lnd_tunables[] = {"timeout", "tos", "nqps", NULL};

struct lnd_ni_config config_ni_default(net_id net)
{
    const struct lnet_lnd *lnd = lnd_for(net_type(net));
    struct lnd_ni_config ni = {
        .net = net, .tunables = {.peer_timeout = 180, .peer_credits = 128, .credits = 4096}};

    if (lnd && lnd->peer_credits) {
        ni.tunables.peer_credits = lnd->peer_credits;
        ni.tunables.peer_credits_unset = 1;
    }
    for (size_t i = 0; lnd && lnd->tunables[i].key; i++)
        ni.tunables.lnd[i] = lnd->tunables[i].initial;
    return ni;
}

const char *config_check_cpts(const char *text)
{
    const char *at = text + (*text == '[');

    do {
        char *end;

        at += strspn(at, " ");
        if (!isdigit((unsigned char)*at) || strtoul(at, &end, 10) >= CPTS_MAX)
            break;
        at = end + strspn(end, " ");
        if (strcmp(at, *text == '[' ? "]" : "") == 0)
            return range_number_error(text);
    } while (*at && strchr(",-/", *at++));
    return "expected CPU partitions from 0 to 4095, as in 0, [0,1] or \"[0-3]\"";
}

static void check_cpts(struct value cpts)
{
    size_t count = value_is(cpts, YAML_SEQUENCE_NODE) ? value_length(cpts, CPTS_MAX) : 0;

    for (size_t i = 0; i < MAX(count, 1); i++) {
        struct value item = count ? value_item(cpts, i) : cpts;
        const char *text = value_text(item);
        const char *cause = text && strcmp(text, "*") != 0 ? config_check_cpts(text) : NULL;

        if (cause)
            value_refuse(item, "%s", cause);
    }
    value_note(cpts);
}

/* lnetctl writes -1 for a tunable that was never set. */
static bool is_unset(struct value value)
{
    const char *text = value_text(value);

    return text && strcmp(text, "-1") == 0;
}

static uint32_t read_tunable(struct value value, int64_t low, int64_t high, uint32_t current,
                             uint32_t usual)
{
    return is_unset(value) ? usual : (uint32_t)value_number(value, low, high, current);
}

static void read_lnd_tunable(struct value given, const struct lnd_parameter *tunable,
                             uint32_t *value)
{
    *value = read_tunable(given, tunable->low, tunable->high, *value, tunable->initial);
    if (*value == 0 && tunable->zero_is_initial)
        *value = tunable->initial;
}

void config_read_tunable(struct value value, const struct lnet_lnd *lnd, struct lnd_ni_config *ni)
{
    const struct lnet_tunables usual = config_ni_default(ni->net).tunables;
    struct lnet_tunables *own = &ni->tunables;

    if (strcmp(value.key, "peer_timeout") == 0)
        own->peer_timeout = read_tunable(value, 0, 86400, own->peer_timeout, usual.peer_timeout);
    if (strcmp(value.key, "peer_credits") == 0 && value_is_present(value)) {
        own->peer_credits = read_tunable(value, 1, 65535, own->peer_credits, usual.peer_credits);
        own->peer_credits_unset = usual.peer_credits_unset && is_unset(value);
    }
    if (strcmp(value.key, "credits") == 0)
        own->credits = read_tunable(value, 1, 1 << 20, own->credits, usual.credits);
    for (size_t i = 0; lnd->tunables[i].key; i++)
        if (strcmp(value.key, config_option_of(&lnd->tunables[i])) == 0)
            read_lnd_tunable(value, &lnd->tunables[i], &own->lnd[i]);
}

static void read_common(struct value map, const struct lnet_lnd *lnd, struct lnd_ni_config *ni)
{
    struct key_list known = {{COMMON_TUNABLES, "CPT"}, 4};
    struct key_list kernel = {{"peer_buffer_credits"}, 1};

    for (size_t i = 0; lnd->tunables[i].key; i++)
        if (lnd->tunables[i].is_also_common)
            key_list_add(&known, WORDS(lnd->tunables[i].key));
    key_list_add(&kernel, lnd->kernel_tunables);
    CHECK_KEYS(map, known.keys, .kernel = kernel.keys);
    for (size_t i = 0; i < known.count; i++)
        config_read_tunable(value_member(map, known.keys[i]), lnd, ni);
    check_cpts(value_member(map, "CPT"));
}

/* Another LND's tunable is checked and then ignored, since one command can tune every network. */
static void read_lnd(struct value map, const struct lnet_lnd *lnd, struct lnd_ni_config *ni)
{
    struct key_list known = {0};
    struct key_list kernel = {0};

    for (size_t i = 0; lnd->tunables[i].key; i++) {
        key_list_add(&known, WORDS(lnd->tunables[i].key));
        read_lnd_tunable(value_member(map, lnd->tunables[i].key), &lnd->tunables[i],
                         &ni->tunables.lnd[i]);
    }
    for (size_t i = 0; i < lnd_count; i++)
        key_list_add(&kernel, lnds[i]->kernel_tunables);
    for (const char *const *key = kernel_lnd_tunables; *key; key++)
        if (!key_list_has(&known, *key))
            key_list_add(&kernel, WORDS(*key));
    for (size_t i = 0; i < lnd_count; i++) {
        for (const struct lnd_parameter *other = lnds[i]->tunables; other->key; other++) {
            if (key_list_has(&known, other->key) || key_list_has(&kernel, other->key))
                continue;
            key_list_add(&known, WORDS(other->key));
            read_lnd_tunable(value_member(map, other->key), other, &(uint32_t){0});
        }
    }
    CHECK_KEYS(map, known.keys, .kernel = kernel.keys);
}

void config_read_tunables(struct value entry, struct lnd_ni_config *ni)
{
    const struct lnet_lnd *lnd = lnd_for(net_type(ni->net));

    if (!lnd) /* value_local_net() refuses the network */
        return;
    read_common(value_member(entry, "tunables"), lnd, ni);
    read_lnd(value_member(entry, "lnd tunables"), lnd, ni);
    check_cpts(value_member(entry, "CPT"));
}
