/* Facts about this host: from the daemon if it answers, and else by doing what it would do. */
#include "doctor/gather.h"
#include "lnet/lnd_list.h"

#include <errno.h>

static void load_config(struct examination *examination, const char *path)
{
    struct host_facts *host = &examination->host;

    host->config_path = path ? path : CONFIG_DEFAULT_PATH;
    host->config.status = config_load(host->config_path, &examination->config, &host->config.error);
    if (host->config.status)
        examination->config = config_default();
    host->config_is_absent = host->config.status == -ENOENT && !path;
    if (host->config_is_absent)
        host->config.status = 0;
    host->config_note = examination->config.note;
    host->port = (uint16_t)config_lnd_setting(&examination->config, "accept_port");
    host->workers = examination->config.workers;
    host->is_router = examination->config.routing;
}

void gather_host(struct examination *examination, const char *config_path, const char *socket_path)
{
    struct host_facts *host = &examination->host;

    load_config(examination, config_path);
    consult_daemon(examination, socket_path);
    if (!examination->net)
        dry_run_daemon(examination);
    host->kernel = system_kernel();
    for (size_t i = 0; i < lnd_count; i++) {
        if (lnds[i]->doctor && lnds[i]->doctor->gather)
            lnds[i]->doctor->gather(host);
    }
}

void examination_end(struct examination *examination)
{
    for (size_t i = 0; i < examination->host.peer_count; i++)
        free(examination->host.peers[i].nids);
    free(examination->host.peers);
    config_free(&examination->config);
    efalnet_close(examination->net);
}
