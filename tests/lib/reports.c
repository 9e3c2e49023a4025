/* Fills in `reports`, through the linker's --wrap. */
#include "node.h"

#include "lnet/core/lnd_peer.h"
#include "verify.h"

FAKE(lnd_peer_report_failure);
FAKE(lnd_peer_established);

void fake_lnd_peer_report_failure(struct lnd_peer *peer)
{
    reports.failures++;
    real_lnd_peer_report_failure(peer);
}

void fake_lnd_peer_established(struct lnd_peer *peer, bool restarted)
{
    reports.established++;
    reports.restarted += restarted;
    real_lnd_peer_established(peer, restarted);
}
