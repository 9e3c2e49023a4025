/* put sends one message, and get reads any amount. */
#include "efalnetctl/ctl.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT_MS 10000

static int describe(const struct arguments *arguments, struct efalnet_transfer *transfer)
{
    *transfer = (struct efalnet_transfer){
        .portal = (uint32_t)arguments->number[OPTION_PORTAL],
        .match_bits = arguments->number[OPTION_MATCH],
        .timeout_ms = (uint32_t)arguments_number(arguments, OPTION_TIMEOUT, DEFAULT_TIMEOUT_MS),
    };
    return parse_nid(arguments->words[0], &transfer->target);
}

static int load_file(struct session *session, struct efalnet_transfer *put)
{
    struct input input;
    int status = input_read(session->arguments.words[1], EFALNET_MTU,
                            "over LNet's limit of 1 MiB (1048576 bytes) for a message; split it, "
                            "or use 'serve' and 'get'",
                            &input);
    if (!status)
        status = session_connect(session);
    put->length = input.length;
    if (!status && input.length)
        status = checked(efalnet_region_create(session->net, input.length,
                                               EFALNET_REGION_PRIVATE_SOURCE, &put->region));
    if (!status && input.length)
        memcpy(efalnet_region_data(put->region), input.data, input.length);
    free(input.data);
    return status;
}

int command_put(struct session *session)
{
    const struct arguments *arguments = &session->arguments;
    struct efalnet_transfer put;
    int status = describe(arguments, &put);
    if (!status && arguments->number[OPTION_OFFSET] > UINT32_MAX)
        status = MISUSE("a message's --offset must be below 4G");
    if (!status)
        status = load_file(session, &put);
    if (status)
        return status;

    put.remote_offset = (uint32_t)arguments->number[OPTION_OFFSET];
    put.flags = arguments->given & WITH(ACK) ? EFALNET_ACK : 0;
    struct efalnet_event final;
    status = session_finish(session, efalnet_queue_put(session->net, &put), &final);
    if (!status && final.status)
        return FAILURE("PUT to %s (portal %u, match bits %#" PRIx64 ") failed: %s",
                       arguments->words[0], put.portal, put.match_bits,
                       efalnet_status_text(final.status));
    if (!status && final.type == EFALNET_EVENT_ACK && final.length < put.length)
        complain("the target took only %u of %" PRIu64 " bytes", final.length, put.length);
    return status;
}

static int on_progress(void *bar, uint64_t done, uint64_t total)
{
    progress_show(bar, done, total);
    return stop_requested();
}

static int download(struct session *session, const struct efalnet_transfer *get, int fd)
{
    struct progress bar = progress_begin(fd);
    int64_t length = efalnet_get_file(session->net, get, fd, on_progress, &bar);
    progress_end(&bar, length);
    return length < 0 && stop_requested() ? FAILURE("stopped by a signal") : checked(length);
}

int command_get(struct session *session)
{
    const char *path = session->arguments.text[OPTION_OUTPUT];
    struct efalnet_transfer get;
    int status = describe(&session->arguments, &get);
    if (!status)
        status = session_connect(session);
    if (status)
        return status;

    get.length = arguments_number(&session->arguments, OPTION_LENGTH, EFALNET_WHOLE);
    get.large_offset = session->arguments.number[OPTION_OFFSET];
    if (!path || strcmp(path, "-") == 0)
        return download(session, &get, STDOUT_FILENO);
    struct output_file file;
    status = output_file_open(&file, path);
    return output_file_close(&file, status ? status : download(session, &get, file.fd));
}
