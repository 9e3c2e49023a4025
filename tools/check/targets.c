/* The operands of `check`: NIDs, NID ranges and host lists. */
#include "check/cluster.h"
#include "config/nid_range.h"

#include <ctype.h>
#include <netdb.h>
#include <unistd.h>

#define SEPARATORS ", \t\r\n"

struct reader {
    struct cluster *cluster;
    net_id net; /* of the hosts that are being read */
};

static bool add_target(struct reader *reader, const char *name, struct nid nid)
{
    struct cluster *cluster = reader->cluster;

    if (cluster->target_count == TARGETS_MAX)
        return false;
    struct target *target = &cluster->targets[cluster->target_count++];

    *target = (struct target){.nid = nid};
    snprintf(target->name, sizeof target->name, "%s", name);
    STAILQ_INIT(&target->paths);
    STAILQ_INIT(&target->contacts);
    return true;
}

static bool take_nid(void *reader, const struct nid *nid)
{
    return add_target(reader, nid_text(nid).text, *nid);
}

/* Its NID has only a network until all operands have been read. */
static bool take_host(void *context, const char *name)
{
    struct reader *reader = context;

    return add_target(reader, name, nid_make(reader->net, (uint8_t[4]){0}, 4));
}

/* An IPv6 address can start with a letter too. */
static bool names_hosts(const char *text)
{
    return isalpha((unsigned char)*text) && !strchr(text, ':');
}

static const char *read_hosts(struct reader *reader, char *item)
{
    char *at = strchr(item, '@');
    const char *cause = net_parse(at + 1, &reader->net);

    if (cause)
        return cause;
    if (!net_type_is_dotted(net_type(reader->net)) || net_type(reader->net) == NET_TYPE_EFA)
        return "a host name gives an IP address; leave out the network, and use --net";
    *at = '\0';
    return host_list_visit(item, take_host, reader);
}

static int read_item(struct reader *reader, const char *text, int length)
{
    const char *net = memchr(text, '@', length) ? "" : "@" NET_DEFAULT_NAME;
    char *item;

    if (asprintf(&item, "%.*s%s", length, text, net) < 0)
        return FAILURE("out of memory");
    const char *cause =
        names_hosts(item) ? read_hosts(reader, item) : nid_range_visit(item, take_nid, reader);

    free(item);
    if (cause == nid_range_too_many)
        return MISUSE("that is more than %u nodes; check them in parts", TARGETS_MAX);
    if (cause)
        return MISUSE("'%.*s' is neither NIDs nor hosts: %s", MIN(length, 200), text, cause);
    return EXIT_SUCCESS;
}

static int read_word(struct reader *reader, const char *text)
{
    int status = EXIT_SUCCESS;

    while (!status && *(text += strspn(text, SEPARATORS))) {
        size_t length = range_item_length(text, SEPARATORS);

        status = read_item(reader, text, (int)length);
        text += length;
    }
    return status;
}

/* /etc/hosts often gives a host's own name a loopback address, on which LNet does not listen. */
static bool is_own_name(const char *name)
{
    char own[NI_MAXHOST] = "";
    size_t length = strlen(name);

    gethostname(own, sizeof own - 1);
    return strncasecmp(own, name, length) == 0 && (own[length] == '\0' || own[length] == '.');
}

/* An unknown host is one node's fault. A resolver that fails would be slow to fail for each. */
static int resolve(struct target *target)
{
    char address[NI_MAXHOST];
    char text[NI_MAXHOST + sizeof(struct nid_text)];
    int code = host_address(target->name, address);

    if (code && code != EAI_NONAME && code != EAI_NODATA)
        return FAILURE("cannot find the address of the host %s: %s", target->name,
                       gai_strerror(code));
    snprintf(text, sizeof text, "%s@%s", code ? "" : address, net_text(nid_net(&target->nid)).text);
    if (nid_parse(text, &target->nid))
        target->nid = (struct nid){0};
    return EXIT_SUCCESS;
}

int targets_read(struct cluster *cluster, const struct arguments *arguments)
{
    struct reader reader = {.cluster = cluster};
    int status = EXIT_SUCCESS;

    cluster->targets = calloc(TARGETS_MAX, sizeof *cluster->targets);
    if (!cluster->targets)
        return FAILURE("out of memory");
    for (int i = 0; i < arguments->word_count && !status; i++)
        status = read_word(&reader, arguments->words[i]);
    if (!status && cluster->target_count == 0)
        return MISUSE("the list of nodes is empty");
    FOR_EACH_TARGET(cluster, target) {
        if (status || !names_hosts(target->name))
            continue;
        if (is_own_name(target->name))
            target->state = TARGET_THIS_NODE;
        else
            status = resolve(target);
    }
    return status;
}

static void free_paths(struct path_list *paths)
{
    for (struct path *path = STAILQ_FIRST(paths), *next; path; path = next) {
        next = STAILQ_NEXT(path, link);
        free(path);
    }
}

void targets_free(struct cluster *cluster)
{
    FOR_EACH_TARGET(cluster, target) {
        free_paths(&target->paths);
        free_paths(&target->contacts);
    }
    free(cluster->targets);
}
