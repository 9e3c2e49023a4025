#include "wire/nid.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>

#define ANY_TEXT "<?>"
#define ONES 0xff, 0xff, 0xff, 0xff

const struct nid nid_any = {0xff, NET_TYPE_ANY, {0xff, 0xff}, {ONES, ONES, ONES, ONES}};
const struct nid nid_loopback = {.type = NET_TYPE_LO};

/* Peers list their NIDs of every type, also those that we have no driver for. */
static const struct net_kind {
    const char *name;
    uint8_t type;
    bool dotted; /* its addresses are written as IPv4 or IPv6; the others' as numbers */
} kinds[] = {
    {"tcp", NET_TYPE_TCP, true}, {"efa", NET_TYPE_EFA, true},
    {"lo", NET_TYPE_LO, false},  {"o2ib", NET_TYPE_O2IB, true},
    {"gni", 13, false},          {"gip", 14, true},
    {"ptlf", 15, false},         {"kfi", 16, false},
    {"bxi3f", 19, false},        {NULL, 0, false},
};

static const struct net_kind *kind_of_type(uint8_t type)
{
    for (const struct net_kind *kind = kinds; kind->name; kind++)
        if (kind->type == type)
            return kind;
    return NULL;
}

bool net_type_is_dotted(uint8_t type)
{
    const struct net_kind *kind = kind_of_type(type);

    return kind && kind->dotted;
}

struct nid nid_make(net_id net, const void *address, size_t length)
{
    struct nid nid = {
        .extra_length = (uint8_t)(length - 4),
        .type = net_type(net),
        .number = {(uint8_t)(net >> 8), (uint8_t)net},
    };

    memcpy(nid.address, address, length);
    return nid;
}

/* In network order, the 64-bit form is the start of the general one, but for `extra_length`. */
void nid_set_small(struct nid *nid, uint64_t small)
{
    uint64_t start = htobe64(small << 8 >> 8);

    memcpy(nid, &start, sizeof start);
    memset(nid->address + 4, 0, sizeof nid->address - 4);
    if (nid_is_any(nid))
        *nid = nid_any;
}

struct nid nid_from_small(uint64_t small)
{
    struct nid nid;

    nid_set_small(&nid, small);
    return nid;
}

uint64_t nid_to_small(const struct nid *nid)
{
    uint64_t start;

    if (__builtin_expect(nid_is_any(nid), 0))
        return UINT64_MAX;
    memcpy(&start, nid, sizeof start);
    return be64toh(start) << 8 >> 8;
}

struct nid_text net_text(net_id net)
{
    const struct net_kind *kind = kind_of_type(net_type(net));
    unsigned number = net_number(net);
    struct nid_text out;

    if (!kind)
        snprintf(out.text, sizeof out.text, "<%u:%u>", net_type(net), number);
    else if (number == 0)
        snprintf(out.text, sizeof out.text, "%s", kind->name);
    else
        snprintf(out.text, sizeof out.text, "%s%u", kind->name, number);
    return out;
}

static void format_address(const struct nid *nid, char text[INET6_ADDRSTRLEN])
{
    const struct net_kind *kind = kind_of_type(nid->type);

    if (nid_is_large(nid))
        inet_ntop(AF_INET6, nid->address, text, INET6_ADDRSTRLEN);
    else if (kind && kind->dotted)
        inet_ntop(AF_INET, nid->address, text, INET6_ADDRSTRLEN);
    else
        snprintf(text, INET6_ADDRSTRLEN, kind ? "%u" : "%x", (uint32_t)nid_to_small(nid));
}

struct nid_text nid_text(const struct nid *nid)
{
    struct nid_text out = {ANY_TEXT};
    char address[INET6_ADDRSTRLEN];

    if (nid_is_any(nid))
        return out;
    format_address(nid, address);
    snprintf(out.text, sizeof out.text, "%s@%.16s", address, net_text(nid_net(nid)).text);
    return out;
}

/* Unlike strtoull() alone, this takes no sign, no space and nothing after the digits. */
static bool parse_number(const char *text, int base, uint32_t limit, uint32_t *number)
{
    char *end;
    unsigned long long value = strtoull(text, &end, base);

    *number = (uint32_t)value;
    return isdigit((unsigned char)*text) && *end == '\0' && value <= limit;
}

const char *net_type_parse(const char **text, uint8_t *type)
{
    for (const struct net_kind *kind = kinds; kind->name; kind++) {
        size_t length = strlen(kind->name);

        if (strncmp(*text, kind->name, length) == 0 && !isalpha((unsigned char)(*text)[length])) {
            *text += length;
            *type = kind->type;
            return NULL;
        }
    }
    return "the network is of no known type, such as tcp or efa in lower case";
}

const char *net_parse(const char *text, net_id *net)
{
    uint8_t type;
    uint32_t number = 0;
    const char *cause = net_type_parse(&text, &type);

    if (cause)
        return cause;
    if (*text && type == NET_TYPE_LO)
        return "the network lo takes no number";
    if (*text && !parse_number(text, 10, UINT16_MAX, &number))
        return "the network's number must be from 0 to 65535, as in tcp1";
    *net = net_make(type, (uint16_t)number);
    return NULL;
}

static const char *parse_dotted(const char *text, net_id net, struct nid *nid)
{
    uint8_t address[16];

    if (inet_pton(AF_INET, text, address) == 1)
        *nid = nid_make(net, address, 4);
    else if (inet_pton(AF_INET6, text, address) == 1)
        *nid = nid_make(net, address, 16);
    else
        return "the address must be written as IPv4 or IPv6, as in 10.0.0.1@tcp";
    return NULL;
}

static const char *parse_numeric(const char *text, net_id net, struct nid *nid)
{
    uint32_t address;

    if (!parse_number(text, nid_number_base(text), UINT32_MAX, &address))
        return "an address on this network must be a 32-bit number";
    *nid =
        net_type(net) == NET_TYPE_LO ? nid_loopback : nid_from_small((uint64_t)net << 32 | address);
    return NULL;
}

const char *nid_parse(const char *text, struct nid *nid)
{
    size_t length = strcspn(text, "@");
    net_id net = net_make(NET_TYPE_TCP, 0);
    char address[INET6_ADDRSTRLEN];

    if (strcmp(text, ANY_TEXT) == 0) {
        *nid = nid_any;
        return NULL;
    }
    const char *cause = text[length] ? net_parse(text + length + 1, &net) : NULL;
    if (cause)
        return cause;
    if (length >= sizeof address)
        return "the address is too long";
    memcpy(address, text, length);
    address[length] = '\0';

    return net_type_is_dotted(net_type(net)) ? parse_dotted(address, net, nid)
                                             : parse_numeric(address, net, nid);
}
