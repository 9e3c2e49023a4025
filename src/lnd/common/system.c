/* What /sys, /proc and /dev say. */
#include "lnd/common/doctor.h"
#include "rdma/device.h"

#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define PCI_DEVICE_EFA 0xefa0 /* and the next 15, for its generations */

struct path {
    char text[PATH_MAX];
};

PRINTF_LIKE(1) static struct path path_of(const char *format, ...)
{
    struct path path;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

/* As libibverbs finds it. */
static const char *sysfs(void)
{
    const char *root = getenv("SYSFS_PATH");

    return root ? root : "/sys";
}

static bool exists(struct path path)
{
    return access(path.text, F_OK) == 0;
}

/* Empty if there is none. */
static void read_line(struct path path, char *line, int size)
{
    FILE *file = fopen(path.text, "re");

    if (!file || !fgets(line, size, file))
        *line = '\0';
    line[strcspn(line, "\n")] = '\0';
    if (file)
        fclose(file);
}

static long read_number(struct path path)
{
    char line[32];

    read_line(path, line, sizeof line);
    return strtol(line, NULL, 0);
}

struct kernel_facts system_kernel(void)
{
    struct kernel_facts kernel = {
        .has_efa_module = exists(path_of("%s/module/efa", sysfs())),
        .has_uverbs = exists(path_of("%s/class/infiniband_verbs", sysfs())),
        .has_lnet = exists(path_of("%s/module/lnet", sysfs())),
    };
    glob_t functions = {0};

    glob(path_of("%s/bus/pci/devices/*", sysfs()).text, 0, NULL, &functions);
    for (size_t i = 0; i < functions.gl_pathc; i++) {
        const char *folder = functions.gl_pathv[i];

        if (read_number(path_of("%s/vendor", folder)) == PCI_VENDOR_AMAZON &&
            (read_number(path_of("%s/device", folder)) & ~0xf) == PCI_DEVICE_EFA) {
            kernel.efa_functions++;
            kernel.efa_bound += exists(path_of("%s/driver", folder));
        }
    }
    globfree(&functions);
    return kernel;
}

/* From sysfs, since libibverbs leaves out a device whose node is missing. */
void system_device_node(struct interface_facts *device)
{
    glob_t nodes = {0};
    struct stat status;

    glob(path_of("%s/class/infiniband_verbs/uverbs*", sysfs()).text, 0, NULL, &nodes);
    for (size_t i = 0; i < nodes.gl_pathc; i++) {
        char name[sizeof device->name];

        read_line(path_of("%s/ibdev", nodes.gl_pathv[i]), name, sizeof name);
        if (strcmp(name, device->name) != 0)
            continue;
        snprintf(device->node, sizeof device->node, "/dev/infiniband%s",
                 strrchr(nodes.gl_pathv[i], '/'));
        device->node_mode = stat(device->node, &status) == 0 ? status.st_mode : 0;
    }
    globfree(&nodes);
}

static bool system_cpu_is_on_node(int cpu, int numa_node)
{
    return exists(path_of("%s/devices/system/node/node%d/cpu%d", sysfs(), numa_node, cpu));
}

void interface_place_worker(struct interface_facts *device, const cpu_set_t *cpus)
{
    int first = -1;

    for (int cpu = 0; cpu < CPU_SETSIZE && device->numa_node >= 0; cpu++) {
        if (!CPU_ISSET(cpu, cpus))
            continue;
        if (system_cpu_is_on_node(cpu, device->numa_node))
            return;
        first = first < 0 ? cpu : first;
    }
    if (device->far_cpu < 0)
        device->far_cpu = first;
}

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

/* A socket in /proc/net: a listener, or with `remote_port` a connection from any local port. */
static bool is_wanted(const char *line, const char *wanted, uint16_t remote_port, struct path *link)
{
    char local[64];
    char port[8];
    char state[4];
    char inode[24];

    if (sscanf(line, "%*s %63s %*[^:]:%7s %3s %*s %*s %*s %*s %*s %23s", local, port, state,
               inode) != 4)
        return false;
    *link = path_of("socket:[%s]", inode);
    if (!remote_port)
        return strtol(state, NULL, 16) == TCP_LISTEN && strcmp(local, wanted) == 0;
    return strtol(state, NULL, 16) == TCP_ESTABLISHED && strtol(port, NULL, 16) == remote_port &&
           strncmp(local, wanted, strcspn(wanted, ":") + 1) == 0;
}

/* Writes the link by which /proc shows the first such socket, if there is one. */
static bool find_socket(const uint8_t *address, size_t length, uint16_t port, uint16_t remote_port,
                        struct path *link)
{
    FILE *table = fopen(length == 4 ? "/proc/net/tcp" : "/proc/net/tcp6", "re");
    struct nid_text wanted = proc_endpoint(address, length, port);
    bool found = false;
    char line[256];

    if (!table)
        return false;
    while (!found && fgets(line, sizeof line, table))
        found = is_wanted(line, wanted.text, remote_port, link);
    fclose(table);
    return found;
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
    static const uint8_t wildcard[16];
    size_t length = nid_is_large(local) ? 16 : 4;

    return find_socket(local->address, length, port, 0, link) ||
           find_socket(wildcard, length, port, 0, link) || find_socket(wildcard, 16, port, 0, link);
}

void system_port_holder(const struct nid *local, uint16_t port, char *holder, size_t size)
{
    struct path link;
    char program[32];
    long pid = find_listener_for(local, port, &link) ? process_with(link.text) : 0;

    if (pid == 0)
        return;
    read_line(path_of("/proc/%ld/comm", pid), program, sizeof program);
    snprintf(holder, size, "%s, process %ld", program, pid);
}

/* Only root can read this list. */
static bool kernel_lists(const struct nid *nid)
{
    FILE *list = fopen(path_of("%s/kernel/debug/lnet/nis", sysfs()).text, "re");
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
bool system_kernel_lnet_has(const struct nid *local)
{
    struct path link;

    if (kernel_lists(local))
        return true;
    if (local->type != NET_TYPE_TCP ||
        read_number(path_of("%s/module/ksocklnd/refcnt", sysfs())) <= 0)
        return false;
    long port = read_number(path_of("%s/module/lnet/parameters/accept_port", sysfs()));

    return (find_listener_for(local, (uint16_t)port, &link) ||
            find_socket(local->address, nid_is_large(local) ? 16 : 4, 0, (uint16_t)port, &link)) &&
           process_with(link.text) == 0;
}

static uint32_t ipv4_of(const struct sockaddr *address)
{
    struct sockaddr_in ipv4;

    memcpy(&ipv4, address, sizeof ipv4);
    return ipv4.sin_addr.s_addr;
}

unsigned system_prefix_length(const struct nid *local)
{
    struct ifaddrs *all;
    unsigned length = 0;
    uint32_t wanted;

    if (getifaddrs(&all) != 0)
        return 0;
    memcpy(&wanted, local->address, sizeof wanted);
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (one->ifa_addr && one->ifa_addr->sa_family == AF_INET &&
            !(one->ifa_flags & IFF_LOOPBACK) && ipv4_of(one->ifa_addr) == wanted)
            length = (unsigned)__builtin_popcount(ipv4_of(one->ifa_netmask));
    }
    freeifaddrs(all);
    return length;
}
