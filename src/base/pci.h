/* Where a function is in the PCI tree: the end of its path in sysfs, from the root complex on. */
#pragma once

#include "base/error.h"

struct pci_path {
    char text[256]; /* such as "pci0000:10/0000:10:01.0/0000:11:00.0"; empty if unknown */
};

struct pci_path pci_path_in(const char *sysfs_path);

/* `address` is as lspci -D prints it. */
int pci_path_find(const char *address, struct pci_path *path, struct error *error);

/* How many root complexes and bridges lie above both. More means nearer. */
unsigned pci_shared_depth(const struct pci_path *one, const struct pci_path *other);
