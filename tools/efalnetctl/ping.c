/* ping: a GET of a node's ping buffer, printed as lnetctl prints it. */
#include "wire/ping.h"
#include "config/nid_range.h"
#include "efalnetctl/ctl.h"

#include <errno.h>

#define DEFAULT_TIMEOUT_MS 5000
#define PID_PREFIX "12345-" /* as in a process ID that lctl has printed */

struct pinger {
    struct session *session;
    struct efalnet_transfer get;
    json_t *answers;
    json_t *failures;
    struct nid_range targets;
};

static int append(json_t *list, json_t *item)
{
    return json_array_append_new(list, item) == 0 ? EXIT_SUCCESS : FAILURE("out of memory");
}

static int note_failure(struct pinger *pinger, int code, const char *cause)
{
    char nid[EFALNET_NID_TEXT_SIZE];
    char text[256];
    snprintf(text, sizeof text, "failed to ping %s: %s",
             efalnet_nid_format(&pinger->get.target, nid), cause);
    complain("%s", text);
    return append(pinger->failures,
                  json_pack("{s:n, s:i, s:s}", "ping", "errno", code, "descr", text));
}

static int note_answer(struct pinger *pinger, const struct ping *ping)
{
    json_t *interfaces = json_array();
    for (uint32_t i = 0; i < ping->count; i++)
        json_array_append_new(interfaces,
                              json_pack("{s:s}", "nid", nid_text(&ping->interfaces[i].nid).text));
    const struct nid *primary = ping->count ? &ping->interfaces[0].nid : &nid_loopback;
    return append(pinger->answers,
                  json_pack("{s:s, s:b, s:o}", "primary nid", nid_text(primary).text, "Multi-Rail",
                            (ping->features & PING_MULTI_RAIL) != 0, "peer_ni", interfaces));
}

static int ping_target(struct pinger *pinger, const struct nid *target)
{
    struct session *session = pinger->session;
    struct efalnet_event reply;
    pinger->get.target = public_nid(*target);
    int status = session_finish(session, efalnet_queue_get(session->net, &pinger->get), &reply);
    if (status)
        return status;
    /* Every node matches a ping, so silence means that the node is not there. */
    if (reply.status < 0)
        return note_failure(
            pinger, reply.status,
            efalnet_status_text(reply.status == -ETIMEDOUT ? -EHOSTUNREACH : reply.status));
    struct ping ping;
    const char *cause = ping_decode(reply.data, reply.length, &ping);
    return cause ? note_failure(pinger, -EPROTO, cause) : note_answer(pinger, &ping);
}

static int prepare(struct pinger *pinger)
{
    struct session *session = pinger->session;
    const char *source = session->arguments.text[OPTION_SOURCE];

    for (int i = 0; i < session->arguments.word_count; i++)
        if (strncmp(session->arguments.words[i], PID_PREFIX, strlen(PID_PREFIX)) == 0)
            session->arguments.words[i] += strlen(PID_PREFIX);
    int status = parse_nid_ranges(&session->arguments, &pinger->targets);
    if (!status && source)
        status = parse_nid(source, &pinger->get.source);
    if (!status)
        status = session_connect(session);
    if (status)
        return status;
    return checked(efalnet_region_create(session->net, PING_SIZE_MAX, EFALNET_REGION_SINK,
                                         &pinger->get.region));
}

static json_t *unless_empty(json_t *list)
{
    return json_array_size(list) ? list : NULL;
}

int command_ping(struct session *session)
{
    struct efalnet_transfer get = {
        .length = PING_SIZE_MAX,
        .portal = PING_PORTAL,
        .match_bits = PING_MATCH_BITS,
        .flags = EFALNET_EXACT_NID | EFALNET_TRUNCATE,
        .timeout_ms =
            (uint32_t)arguments_number(&session->arguments, OPTION_TIMEOUT, DEFAULT_TIMEOUT_MS),
    };
    struct pinger pinger = {session, get, json_array(), json_array(), {0}};
    int status = prepare(&pinger);
    for (size_t i = 0; i < pinger.targets.count && !status; i++)
        status = ping_target(&pinger, &pinger.targets.nids[i]);
    if (!status)
        status = output_tree(session,
                             json_pack("{s:O*, s:O*}", "ping", unless_empty(pinger.answers),
                                       "manage", unless_empty(pinger.failures)),
                             INDENT_NARROW);
    if (unless_empty(pinger.failures))
        status = EXIT_FAILURE;
    json_decref(pinger.answers);
    json_decref(pinger.failures);
    return status;
}
