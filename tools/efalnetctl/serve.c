/* serve: answers GETs from a file, as it was at the start. */
#include "efalnetctl/ctl.h"

#include <errno.h>

static int offer_file(struct session *session, struct efalnet_offer **offer)
{
    const struct arguments *arguments = &session->arguments;
    struct input input;
    int status = input_read(arguments->words[0], UINT32_MAX,
                            "4 GiB or more, beyond LNet's offsets; split it", &input);
    if (!status)
        status = session_connect(session);
    if (!status)
        status = checked(
            efalnet_offer_open(session->net, (uint32_t)arguments->number[OPTION_PORTAL],
                               arguments->number[OPTION_MATCH], input.data, input.length, offer));
    free(input.data);
    return status;
}

int command_serve(struct session *session)
{
    struct efalnet_offer *offer;
    int status = offer_file(session, &offer);
    if (status)
        return status;
    catch_stop_and_say("serving");
    while (!stop_requested()) {
        ssize_t result = efalnet_offer_wait(offer, STOP_CHECK_MS);
        if (result < 0 && result != -ETIMEDOUT && result != -EINTR && !stop_requested())
            return checked(result);
    }
    efalnet_offer_close(offer);
    return EXIT_SUCCESS;
}
