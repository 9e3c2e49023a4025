/* Checking a client's dma-buf, and choosing the NIs that are near its GPU. */
#include "lnet/core/node.h"
#include "server/session.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* Returns 0 for any other file. fstatfs() could block on one whose server the client runs. */
static uint64_t size_of_dmabuf(int descriptor)
{
    char text[512];

    snprintf(text, sizeof text, "/proc/self/fdinfo/%d", descriptor);
    FILE *file = fopen(text, "re");

    if (!file)
        return 0;
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    const char *size = strstr(text, "\nsize:");

    return size && strstr(size, "\nexp_name:") ? strtoull(size + strlen("\nsize:"), NULL, 10) : 0;
}

static int find_nearest(const struct lnet_node *node, struct lnet_dmabuf *dmabuf,
                        struct error *error)
{
    bool found = false;

    for (unsigned i = 0; i < lnet_node_ni_count(node); i++) {
        const struct pci_path *device = node->nis[i]->dmabuf_device;

        if (device)
            dmabuf->shared_depth =
                MAX(dmabuf->shared_depth, pci_shared_depth(device, &dmabuf->owner));
        found |= device != NULL;
    }
    return found ? 0
                 : FAIL(error, -EOPNOTSUPP,
                        "no interface of this node has a device that can move a dma-buf");
}

int session_check_dmabuf(const struct session *session, struct lnet_dmabuf *dmabuf,
                         struct error *error)
{
    const struct request *request = &session->request;
    uint64_t size = size_of_dmabuf(request->descriptor);

    if (request->record.flags & EFALNET_REGION_PRIVATE_SOURCE)
        return FAIL(error, -EINVAL,
                    "the daemon cannot copy a dma-buf, so send from it as a SOURCE");
    if (size == 0)
        return FAIL(error, -EINVAL, "the descriptor is not a dma-buf");
    if (size < request->record.size)
        return FAIL(error, -EINVAL, "the dma-buf has only %ju bytes", (uintmax_t)size);
    *dmabuf = (struct lnet_dmabuf){.descriptor = request->descriptor};
    int status = request->length ? pci_path_find(request->text, &dmabuf->owner, error) : 0;

    return status ? status : find_nearest(session_node(session), dmabuf, error);
}
