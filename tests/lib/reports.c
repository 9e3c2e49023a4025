/* Fills in `reports`, through the linker's --wrap. */
#include "node.h"

#include "base/log.h"
#include "lnet/core/lnd_peer.h"

#include <stdarg.h>
#include <stdio.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
__typeof__(lnd_peer_report_failure) __real_lnd_peer_report_failure, __wrap_lnd_peer_report_failure;
__typeof__(lnd_peer_established) __real_lnd_peer_established, __wrap_lnd_peer_established;
__typeof__(log_from) __wrap_log_from PRINTF_LIKE(3);

void __wrap_lnd_peer_report_failure(struct lnd_peer *peer)
{
    reports.failures++;
    __real_lnd_peer_report_failure(peer);
}

void __wrap_lnd_peer_established(struct lnd_peer *peer, bool restarted)
{
    reports.established++;
    reports.restarted += restarted;
    __real_lnd_peer_established(peer, restarted);
}

void __wrap_log_from(struct log_origin origin, enum log_level level, const char *format, ...)
{
    size_t used = strlen(reports.log);
    va_list arguments;

    (void)origin, (void)level;
    reports.lines++;
    va_start(arguments, format);
    vsnprintf(reports.log + used, sizeof reports.log - used, format, arguments);
    va_end(arguments);
}
/* NOLINTEND(bugprone-reserved-identifier) */
