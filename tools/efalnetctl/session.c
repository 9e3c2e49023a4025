/* A command's connection to the daemon: its control requests, and waiting for its events. */
#include "efalnetctl/ctl.h"

#include <errno.h>

int session_connect(struct session *session)
{
    return checked(efalnet_open(session->arguments.text[OPTION_SOCKET], &session->net));
}

int session_connect_to_serve(struct session *session)
{
    return checked(
        efalnet_connect(session->arguments.text[OPTION_SOCKET], EFALNET_RECONNECT, &session->net));
}

int session_control(struct session *session, json_t *request, json_t **answer)
{
    char *text = json_dumps(request, JSON_COMPACT);
    json_decref(request);
    if (!text)
        return FAILURE("the request cannot be put into JSON; its arguments must be UTF-8");
    char *reply = NULL;
    int status = session->net ? EXIT_SUCCESS : session_connect(session);
    if (!status)
        status = checked(efalnet_control(session->net, text, &reply));
    free(text);
    json_error_t error;
    if (!status && answer && !(*answer = json_loads(reply, 0, &error)))
        status = FAILURE("efalnetd's answer is not JSON: %s", error.text);
    free(reply);
    return status;
}

int session_ask(struct session *session, const char *command, json_t **answer)
{
    return session_control(session, json_pack("{s:s}", "command", command), answer);
}

json_t *index_lnd_peers(const json_t *traffic)
{
    json_t *index = json_object();
    json_t *lnd_peer;
    size_t i;

    json_array_foreach(json_object_get(traffic, "links"), i, lnd_peer) {
        char ends[2 * sizeof(struct nid_text)];

        snprintf(ends, sizeof ends, "%s %s", text_in(lnd_peer, "local nid"),
                 text_in(lnd_peer, "peer nid"));
        json_object_set(index, ends, lnd_peer);
    }
    return index;
}

int await_final_event(struct efalnet *net, efalnet_id id, struct efalnet_event *final)
{
    *final = (struct efalnet_event){0};
    int64_t result = id;
    while ((result >= 0 || result == -EINTR) && !(final->flags & EFALNET_FINAL))
        result = efalnet_wait(net, final, 1, -1);
    return result < 0 ? (int)result : 0;
}

int session_finish(struct session *session, efalnet_id id, struct efalnet_event *final)
{
    return checked(await_final_event(session->net, id, final));
}

const char *unlink_cause(const struct efalnet_event *event)
{
    /* A daemon that is stopping unlinks entries as a client would, with status 0. */
    return efalnet_status_text(event->status ? event->status : -ESHUTDOWN);
}

int session_wait(struct session *session, struct efalnet_event *events, unsigned count)
{
    int result = efalnet_wait(session->net, events, count, STOP_CHECK_MS);
    return result == -EINTR ? 0 : result;
}
