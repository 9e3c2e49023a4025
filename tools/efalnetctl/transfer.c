/* put and get: one message each. */
#include "efalnetctl/ctl.h"

#include <inttypes.h>
#include <string.h>

#define DEFAULT_TIMEOUT_MS 10000

static int describe(const struct arguments *arguments, struct efalnet_transfer *transfer)
{
    *transfer = (struct efalnet_transfer){
        .portal = (uint32_t)arguments->number[OPTION_PORTAL],
        .match_bits = arguments->number[OPTION_MATCH],
        .remote_offset = (uint32_t)arguments->number[OPTION_OFFSET],
        .timeout_ms = (uint32_t)arguments_number(arguments, OPTION_TIMEOUT, DEFAULT_TIMEOUT_MS),
    };
    return parse_nid(arguments->words[0], &transfer->target);
}

static int connect_with_buffer(struct session *session, struct efalnet_transfer *transfer,
                               size_t length, uint32_t access)
{
    transfer->length = length;
    int status = session_connect(session);
    if (status || length == 0)
        return status;
    return checked(efalnet_region_create(session->net, length, access, &transfer->region));
}

static int finish(struct session *session, efalnet_id id, const char *action,
                  struct efalnet_event *final)
{
    const struct arguments *arguments = &session->arguments;
    int status = session_finish(session, id, final);
    if (status || final->status == 0)
        return status;
    return FAILURE("%s %s (portal %" PRIu64 ", match bits %#" PRIx64 ") failed: %s", action,
                   arguments->words[0], arguments->number[OPTION_PORTAL],
                   arguments->number[OPTION_MATCH], efalnet_status_text(final->status));
}

static int load_file(struct session *session, struct efalnet_transfer *put)
{
    struct input input;
    int status = input_read(session->arguments.words[1], EFALNET_MTU,
                            "over LNet's limit of 1 MiB (1048576 bytes) for a message; split it, "
                            "or use 'serve' and 'get --offset'",
                            &input);
    if (!status)
        status = connect_with_buffer(session, put, input.length, EFALNET_REGION_PRIVATE_SOURCE);
    if (!status && input.length)
        memcpy(efalnet_region_data(put->region), input.data, input.length);
    free(input.data);
    return status;
}

int command_put(struct session *session)
{
    struct efalnet_transfer put;
    int status = describe(&session->arguments, &put);
    if (!status)
        status = load_file(session, &put);
    if (status)
        return status;

    put.flags = session->arguments.given & WITH(ACK) ? EFALNET_ACK : 0;
    struct efalnet_event final;
    status = finish(session, efalnet_queue_put(session->net, &put), "PUT to", &final);
    if (!status && final.type == EFALNET_EVENT_ACK && final.length < put.length)
        complain("the target took only %u of %" PRIu64 " bytes", final.length, put.length);
    return status;
}

int command_get(struct session *session)
{
    struct efalnet_transfer get;
    int status = describe(&session->arguments, &get);
    if (!status)
        status = connect_with_buffer(session, &get, session->arguments.number[OPTION_LENGTH],
                                     EFALNET_REGION_SINK);
    if (status)
        return status;

    get.flags = EFALNET_TRUNCATE;
    struct efalnet_event reply;
    status = finish(session, efalnet_queue_get(session->net, &get), "GET from", &reply);
    return status ? status : output_bytes(reply.data, reply.length);
}
