#include "lnd/common/owner.h"

#include "lnd/common/sysfs.h"

#include <errno.h>
#include <glob.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const uint8_t wildcard[16];

/* As /proc/net prints an end of a socket: words in host order, and the port. */
static struct nid_text proc_endpoint(const uint8_t *address, size_t length, uint16_t port)
{
    struct nid_text endpoint;
    char *at = endpoint.text;

    for (size_t i = 0; i < length; i += sizeof(uint32_t)) {
        uint32_t word;

        memcpy(&word, address + i, sizeof word);
        at += sprintf(at, "%08X", word);
    }
    sprintf(at, ":%04X", port);
    return endpoint;
}

struct listed_socket {
    char local[64];
    long remote_port;
    long state;
    long inode; /* 0 once it is closed */
};

static FILE *open_table(size_t address_length)
{
    return fopen(address_length == 4 ? "/proc/net/tcp" : "/proc/net/tcp6", "re");
}

static bool next_socket(FILE *table, struct listed_socket *listed)
{
    char line[256];
    char port[8];
    char state[4];
    char inode[24];

    do {
        if (!fgets(line, sizeof line, table))
            return false;
    } while (sscanf(line, "%*s %63s %*[^:]:%7s %3s %*s %*s %*s %*s %*s %23s", listed->local, port,
                    state, inode) != 4);
    listed->remote_port = strtol(port, NULL, 16);
    listed->state = strtol(state, NULL, 16);
    listed->inode = strtol(inode, NULL, 10);
    return true;
}

/* A listener, or with `remote_port` a connection from any local port. */
static bool is_wanted(const struct listed_socket *listed, const char *wanted, uint16_t remote_port)
{
    if (!remote_port)
        return listed->state == TCP_LISTEN && strcmp(listed->local, wanted) == 0;
    return listed->state == TCP_ESTABLISHED && listed->remote_port == remote_port &&
           strncmp(listed->local, wanted, strcspn(wanted, ":") + 1) == 0;
}

/* Writes the link by which /proc shows the first such socket, if there is one. */
static bool find_socket(const uint8_t *address, size_t length, uint16_t port, uint16_t remote_port,
                        struct path *link)
{
    FILE *table = open_table(length);
    struct nid_text wanted = proc_endpoint(address, length, port);
    struct listed_socket listed;
    bool found = false;

    if (!table)
        return false;
    while (!found && next_socket(table, &listed))
        found = is_wanted(&listed, wanted.text, remote_port);
    if (found)
        *link = path_of("socket:[%ld]", listed.inode);
    fclose(table);
    return found;
}

/* Of the sockets on that address or its wildcard, the one that holds the port most firmly. */
static enum port_use port_use_in_table(const uint8_t *address, size_t length, uint16_t port)
{
    FILE *table = open_table(length);
    const struct nid_text exact = proc_endpoint(address, length, port);
    const struct nid_text any = proc_endpoint(wildcard, length, port);
    struct listed_socket listed;
    enum port_use use = PORT_UNUSED;

    if (!table) /* a host without IPv6 has no table for it */
        return length == 16 && errno == ENOENT ? PORT_UNUSED : PORT_OPEN;
    while (use != PORT_OPEN && next_socket(table, &listed)) {
        if (strcmp(listed.local, exact.text) == 0 || strcmp(listed.local, any.text) == 0)
            use = listed.inode ? PORT_OPEN : PORT_CLOSING;
    }
    fclose(table);
    return use;
}

enum port_use port_use(const struct nid *local, uint16_t port)
{
    uint8_t mapped[16] = {[10] = 0xff, 0xff};

    if (nid_is_large(local))
        return port_use_in_table(local->address, 16, port);
    memcpy(mapped + 12, local->address, 4);
    const enum port_use as_ipv4 = port_use_in_table(local->address, 4, port);
    const enum port_use as_ipv6 = port_use_in_table(mapped, 16, port);

    return MAX(as_ipv4, as_ipv6);
}

/* 0 if there is none that we may see. */
static long process_with(const char *link)
{
    glob_t descriptors = {0};
    long pid = 0;

    glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &descriptors);
    for (size_t i = 0; i < descriptors.gl_pathc && pid == 0; i++) {
        char target[64] = "";

        if (readlink(descriptors.gl_pathv[i], target, sizeof target - 1) > 0 &&
            strcmp(target, link) == 0)
            pid = strtol(descriptors.gl_pathv[i] + strlen("/proc/"), NULL, 10);
    }
    globfree(&descriptors);
    return pid;
}

static bool find_listener_for(const struct nid *local, uint16_t port, struct path *link)
{
    size_t length = nid_is_large(local) ? 16 : 4;

    return find_socket(local->address, length, port, 0, link) ||
           find_socket(wildcard, length, port, 0, link) || find_socket(wildcard, 16, port, 0, link);
}

void describe_port_owner(const struct nid *local, uint16_t port, char *holder, size_t size)
{
    struct path link;
    char program[32];
    long pid = find_listener_for(local, port, &link) ? process_with(link.text) : 0;

    if (pid == 0)
        return;
    path_read_line(path_of("/proc/%ld/comm", pid), program, sizeof program);
    snprintf(holder, size, "%s, process %ld", program, pid);
}

/* Only root can read this list. */
static bool kernel_lists(const struct nid *nid)
{
    FILE *list = fopen(path_of("%s/kernel/debug/lnet/nis", sysfs_root()).text, "re");
    struct nid listed;
    char line[256];
    bool found = false;

    if (!list)
        return false;
    while (!found && fgets(line, sizeof line, list)) {
        line[strcspn(line, " ")] = '\0';
        found = !nid_parse(line, &listed) && nid_equal(&listed, nid);
    }
    fclose(list);
    return found;
}

/*
 * Any user can see the sockets of ksocklnd, which belong to no process. It holds a reference to
 * itself while it has an NI, and /proc/net shows only our namespace.
 */
bool kernel_lnet_has(const struct nid *local)
{
    struct path link;

    if (kernel_lists(local))
        return true;
    if (local->type != NET_TYPE_TCP ||
        path_read_number(path_of("%s/module/ksocklnd/refcnt", sysfs_root())) <= 0)
        return false;
    long port = path_read_number(path_of("%s/module/lnet/parameters/accept_port", sysfs_root()));

    return (find_listener_for(local, (uint16_t)port, &link) ||
            find_socket(local->address, nid_is_large(local) ? 16 : 4, 0, (uint16_t)port, &link)) &&
           process_with(link.text) == 0;
}
