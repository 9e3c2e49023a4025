/* NIDs on the command line. */
#include "config/nid_range.h"
#include "efalnetctl/ctl.h"

#include <ctype.h>
#include <netdb.h>

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

int parse_nid(const char *text, struct efalnet_nid *nid)
{
    if (efalnet_nid_parse(text, nid) < 0)
        return MISUSE("%s", efalnet_error());
    if (memcmp(nid, &(struct efalnet_nid){0}, sizeof *nid) == 0)
        return MISUSE("'%s' stands for any NID; name one", text);
    return EXIT_SUCCESS;
}

int parse_nid_ranges(const struct arguments *arguments, struct nid_range *range)
{
    for (int i = 0; i < arguments->word_count; i++) {
        const char *cause = nid_range_expand(arguments->words[i], range);
        if (cause)
            return MISUSE("'%s' is not a NID: %s", arguments->words[i], cause);
    }
    return EXIT_SUCCESS;
}

/* The length of the host's name in NAME@NET, or 0. An EFA NID only looks like an IP address. */
static size_t host_name_length(const char *item)
{
    size_t length = strspn(item, HOST_CHARACTERS);
    const char *net = item + length + 1;
    uint8_t type;

    if (!isalpha((unsigned char)*item) || item[length] != '@' || length >= NI_MAXHOST ||
        net_type_parse(&net, &type))
        return 0;
    return net_type_is_dotted(type) && type != NET_TYPE_EFA ? length : 0;
}

/* IPv4 comes first, since every LNet can use it. */
int host_address(const char *name, char *address)
{
    struct addrinfo *found;
    int code = getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);

    if (code == 0) {
        const struct addrinfo *chosen = found;

        for (const struct addrinfo *at = found->ai_next; at; at = at->ai_next)
            if (chosen->ai_family != AF_INET && at->ai_family == AF_INET)
                chosen = at;
        code = getnameinfo(chosen->ai_addr, chosen->ai_addrlen, address, NI_MAXHOST, NULL, 0,
                           NI_NUMERICHOST);
        freeaddrinfo(found);
    }
    return code;
}

static int print_address(FILE *out, const char *name)
{
    char address[NI_MAXHOST];
    int code = host_address(name, address);

    if (code)
        return FAILURE("cannot find the address of the host %s: %s", name, gai_strerror(code));
    fputs(address, out);
    return EXIT_SUCCESS;
}

static int print_resolved(FILE *out, const char *text)
{
    int status = EXIT_SUCCESS;

    while (*text && !status) {
        char name[NI_MAXHOST];
        size_t length = host_name_length(text);

        snprintf(name, sizeof name, "%.*s", (int)length, text);
        if (length)
            status = print_address(out, name);
        text += length;
        length = range_item_length(text, ", ");
        length += strspn(text + length, ", ");
        fwrite(text, 1, length, out);
        text += length;
    }
    return status;
}

static int resolve(struct session *session, const char **text)
{
    char *resolved;
    size_t size;
    FILE *out = open_memstream(&resolved, &size);

    if (!out)
        return FAILURE("out of memory");
    int status = print_resolved(out, *text);
    json_t *kept = fclose(out) == 0 ? json_string_nocheck(resolved) : NULL;

    free(resolved);
    if (json_array_append_new(session->resolved, kept) != 0)
        return FAILURE("out of memory");
    *text = json_string_value(kept);
    return status;
}

int resolve_hosts(struct session *session, int operands)
{
    struct arguments *arguments = &session->arguments;
    int status = EXIT_SUCCESS;

    session->resolved = json_array();
    for (int id = 0; id < OPTION_LIMIT && !status; id++)
        if (arguments->text[id] && option_takes_nids(arguments, id))
            status = resolve(session, &arguments->text[id]);
    for (int i = 0; i < MIN(operands, arguments->word_count) && !status; i++)
        status = resolve(session, (const char **)&arguments->words[i]);
    return status;
}
