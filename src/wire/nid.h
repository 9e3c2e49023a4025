/* NIDs: the address of one network interface of an LNet node. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum net_type {
    NET_TYPE_TCP = 2,
    NET_TYPE_O2IB = 5,
    NET_TYPE_LO = 9,
    NET_TYPE_EFA = 18,
    NET_TYPE_ANY = 0xff,
};

/* The network of a NID that names none. Its addresses are the host's IP addresses. */
#define NET_TYPE_DEFAULT NET_TYPE_TCP
#define NET_DEFAULT_NAME "tcp"

/* For messages that show the syntax. */
#define NID_EXAMPLE "10.0.0.1@tcp"
#define NID_LIST_EXAMPLE NID_EXAMPLE ",10.0.0.2@tcp"

/* A network: its type in the upper 16 bits, its number in the lower. */
typedef uint32_t net_id;

/* The general form, exactly as on the wire. It may be read in place from any 20 bytes. */
struct __attribute__((may_alias)) nid {
    uint8_t extra_length; /* of the address, beyond four bytes; not 0 in a large NID */
    uint8_t type;
    uint8_t number[2];
    uint8_t address[16];
};
_Static_assert(sizeof(struct nid) == 20, "a NID is copied to and from the wire whole");

extern const struct nid nid_any;
extern const struct nid nid_loopback; /* 0@lo */

static inline bool nid_equal(const struct nid *a, const struct nid *b)
{
    /* In words, since most NIDs that differ do so in the first. Most that are compared do not. */
    return __builtin_expect(memcmp(a, b, 8) == 0, 1) &&
           __builtin_expect(memcmp(a->address + 4, b->address + 4, 8) == 0, 1) &&
           __builtin_expect(memcmp(a->address + 12, b->address + 12, 4) == 0, 1);
}

/* An order of NIDs for qsort() and the like. */
static inline int nid_compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct nid));
}

/* One of its five words, in no particular byte order. */
static inline uint32_t nid_word(const struct nid *nid, size_t index)
{
    uint32_t word;

    memcpy(&word, (const uint8_t *)nid + index * sizeof word, sizeof word);
    return word;
}

/* One of NID_SLOTS, for a cache in front of a table. It is cheap, and peers can make it collide. */
#define NID_SLOTS 256U

static inline unsigned nid_slot(const struct nid *nid)
{
    /* The network, a small address, and the end of a large one. */
    return (nid_word(nid, 0) + nid_word(nid, 1) + nid_word(nid, 4)) * 0x9e3779b1U >> 24;
}

static inline bool nid_is_any(const struct nid *nid)
{
    return nid->type == NET_TYPE_ANY;
}

static inline bool nid_is_large(const struct nid *nid)
{
    return nid->extra_length != 0;
}

/* Whether the NID holds only part of its address. A ping's metadata has the rest. */
static inline bool nid_needs_metadata(const struct nid *nid)
{
    return nid->type == NET_TYPE_EFA && !nid_is_large(nid);
}

/* Whether it has a network, and an address of 4 or 16 bytes with only zeros behind it. */
static inline bool nid_is_well_formed(const struct nid *nid)
{
    return !nid_is_any(nid) && nid->type != 0 &&
           (nid->extra_length == 12 ||
            !(nid->extra_length | nid_word(nid, 2) | nid_word(nid, 3) | nid_word(nid, 4)));
}

static inline net_id net_make(uint8_t type, uint16_t number)
{
    return (net_id)type << 16 | number;
}

static inline uint8_t net_type(net_id net)
{
    return (uint8_t)(net >> 16);
}

static inline uint16_t net_number(net_id net)
{
    return (uint16_t)net;
}

static inline net_id nid_net(const struct nid *nid)
{
    return net_make(nid->type, (uint16_t)(nid->number[0] << 8 | nid->number[1]));
}

static inline bool nid_same_net(const struct nid *a, const struct nid *b)
{
    return a->type == b->type && memcmp(a->number, b->number, sizeof a->number) == 0;
}

/* `length` is 4 or 16, and `address` is in network order. */
struct nid nid_make(net_id net, const void *address, size_t length);

/* The 64-bit form, which only small NIDs and the any-NID have. */
void nid_set_small(struct nid *nid, uint64_t small);
struct nid nid_from_small(uint64_t small);
uint64_t nid_to_small(const struct nid *nid);

/* Returned by value, for use in a call: printf("%s", nid_text(&nid).text). */
struct nid_text {
    char text[64];
};

struct nid_text nid_text(const struct nid *nid);
struct nid_text net_text(net_id net);

/* These return NULL, or a constant phrase that says what is wrong with the text. */
const char *nid_parse(const char *text, struct nid *nid);
const char *net_parse(const char *text, net_id *net);

/* Whether its addresses are written as IPv4 or IPv6, and not as numbers. */
bool net_type_is_dotted(uint8_t type);

/* For strtoul(). A leading 0 does not mean octal. */
static inline int nid_number_base(const char *text)
{
    return text[0] == '0' && (text[1] == 'x' || text[1] == 'X') ? 16 : 10;
}

/* Reads only a network's name, and moves `text` past it. */
const char *net_type_parse(const char **text, uint8_t *type);
