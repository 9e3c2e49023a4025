/* The Lustre client tours the recorded file system, while the input damages the server's answers.
 */
#include "fuzz.h"

#include "unit/lustre/server.h"

static struct input *script;
static unsigned to_skip; /* answers before the next damaged one */

static void overwrite(struct span span)
{
    size_t at = take16(script);
    size_t length = 1 + take8(script) % 8;

    if (span.length >= length)
        take_into(script, span.bytes + at % (span.length - length + 1), length);
}

static void damage(struct answer *answer)
{
    uint8_t how = take8(script);

    switch (how % 16) {
    case 0:
        overwrite((struct span){answer->reply.bytes, answer->reply.length});
        break;
    case 1:
    case 2:
    case 3:
    case 4:
        overwrite(answer->reply.buffers[how % 4]);
        break;
    case 5:
        overwrite(answer->bulk);
        break;
    case 6:
        answer->reply.length = take16(script) % (answer->reply.length + 1);
        break;
    case 7:
        answer->bulk.length = take16(script) % (answer->bulk.length + 1);
        break;
    case 8:
        answer_fail(answer, -take8(script));
        break;
    case 9:
        answer->is_lost = true;
        break;
    case 10:
        answer->is_bulk_lost = true;
        break;
    case 11:
        answer->is_bulk_late = true;
        break;
    case 12:
        answer->send_failure = -take8(script);
        break;
    case 13:
        answer->early_seconds = take16(script);
        break;
    default:
        answer->delay = take8(script) * SECOND;
    }
}

/* The input is a series of: a count of answers to leave alone, and the damage to the next. */
static void answer_by_script(struct answer *answer)
{
    if (to_skip) {
        to_skip--;
        return;
    }
    while (script->length && !to_skip) {
        damage(answer);
        to_skip = take8(script);
    }
    to_skip -= to_skip > 0;
}

static void feed(struct input *input)
{
    struct caller caller;

    script = input;
    to_skip = take16(input) % 512;
    if (server_connect(&caller, RECORDED_ADDRESS, answer_by_script) == 0) {
        trial.reached |= tour(&caller) ? INPUT_REFUSED : INPUT_ACCEPTED;
        lustre_disconnect(caller.fs);
    }
    REQUIRE(server.in_flight == 0 && cds_list_empty(&server.ptlrpc.active));
}

const struct target lustre_target = {"lustre", feed, INPUT_ACCEPTED | INPUT_REFUSED};
