#include "base/pci.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define DEVICES "/sys/bus/pci/devices/"
#define ADDRESS_MAX 16

struct pci_path pci_path_in(const char *sysfs_path)
{
    const char *root = strstr(sysfs_path, "/pci");
    struct pci_path path = {""};

    if (root)
        snprintf(path.text, sizeof path.text, "%s", root + 1);
    return path;
}

int pci_path_find(const char *address, struct pci_path *path, struct error *error)
{
    char link[sizeof DEVICES + ADDRESS_MAX] = DEVICES;
    char target[PATH_MAX] = "";
    size_t length = strspn(address, "0123456789abcdefABCDEF:.");

    if (address[length] || length > ADDRESS_MAX)
        return FAIL(error, -EINVAL, "a PCI address has the form 0000:53:00.0");
    for (size_t i = 0; i < length; i++)
        link[strlen(DEVICES) + i] = (char)tolower((unsigned char)address[i]);
    if (readlink(link, target, sizeof target - 1) < 0)
        return FAIL(error, -ENODEV, "this host has no PCI device %s; see lspci -D", address);
    *path = pci_path_in(target);
    return 0;
}

unsigned pci_shared_depth(const struct pci_path *one, const struct pci_path *other)
{
    unsigned depth = 0;

    for (size_t i = 0; one->text[i] && one->text[i] == other->text[i]; i++)
        depth += one->text[i] == '/';
    return depth;
}
