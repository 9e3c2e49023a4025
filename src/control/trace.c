/* The control commands behind `efalnetctl trace`. */
#include "lnet/diag/trace.h"

#include "control/commands.h"
#include "server/control/region_ref.h"

#include <errno.h>
#include <stdlib.h>

/* Of records in one answer: little enough that handshakes do not wait for the control thread. */
#define BATCH_MAX (256U * 1024)
_Static_assert(TRACE_BUFFER_KIB_MIN * 1024 >= TRACE_RECORD_MAX, "any record fits");

struct tracer {
    struct region_ref ref; /* the region that records are read into */
    struct lnet_trace *trace;
};

static void tracer_end(struct region_ref *ref)
{
    struct tracer *tracer = CONTAINER_OF(ref, struct tracer, ref);

    if (tracer->trace)
        lnet_trace_stop(tracer->trace);
    region_ref_put(ref);
    free(tracer);
}

static int read_options(struct control_call *call, json_int_t *region,
                        struct lnet_trace_options *options)
{
    const char *nid = NULL;
    json_int_t snap = 0;
    json_int_t buffer = TRACE_BUFFER_KIB_DEFAULT;
    int status = control_unpack(call, "{s:I, s?s, s?I, s?I}", "region", region, "nid", &nid, "snap",
                                &snap, "buffer", &buffer);

    if (status || (nid && (status = control_parse_nid(call, nid, &options->peer))))
        return status;
    if (snap < 0 || snap > TRACE_SNAP_MAX)
        return FAIL(&call->error, -EINVAL, "\"snap\" is from 0 to %u bytes", TRACE_SNAP_MAX);
    if (buffer < TRACE_BUFFER_KIB_MIN || buffer > TRACE_BUFFER_KIB_MAX)
        return FAIL(&call->error, -EINVAL, "\"buffer\" is from %d to %d KiB", TRACE_BUFFER_KIB_MIN,
                    TRACE_BUFFER_KIB_MAX);
    options->snap = (uint32_t)snap;
    options->buffer = (size_t)buffer * 1024;
    return 0;
}

static int tracer_begin(struct tracer *tracer, struct control_call *call)
{
    struct lnet_trace_options options = {
        .owner = call->session, .context = tracer, .peer = nid_any};
    json_int_t region;
    int status = read_options(call, &region, &options);

    if (status || (status = region_ref_get(&tracer->ref, call, region)))
        return status;
    if (tracer->ref.size < TRACE_RECORD_MAX)
        return FAIL(&call->error, -EINVAL, "the region needs %zu bytes, to hold any record",
                    TRACE_RECORD_MAX);
    return lnet_trace_start(call->node, &options, &tracer->trace, &call->error);
}

static int trace_start(struct control_call *call)
{
    if (lnet_trace_context(call->node, call->session))
        return FAIL(&call->error, -EALREADY,
                    "this connection has a trace already; stop that first");
    struct tracer *tracer = calloc(1, sizeof *tracer);

    if (!tracer)
        return control_reply(call, NULL);
    tracer->ref.ended = tracer_end;

    int status = tracer_begin(tracer, call);
    if (status)
        tracer_end(&tracer->ref);
    return status;
}

static int find_tracer(struct control_call *call, struct tracer **tracer)
{
    *tracer = lnet_trace_context(call->node, call->session);
    if (!*tracer)
        return FAIL(&call->error, -ENOENT, "this connection has no trace; send \"trace start\"");
    return control_unpack(call, "{}");
}

static int trace_read(struct control_call *call)
{
    struct tracer *tracer;
    bool more;
    int status = find_tracer(call, &tracer);

    if (status)
        return status;
    size_t size =
        lnet_trace_read(tracer->trace, tracer->ref.memory, MIN(tracer->ref.size, BATCH_MAX), &more);

    return control_reply(call, json_pack("{s:I, s:b, s:I}", "size", (json_int_t)size, "more", more,
                                         "lost", (json_int_t)lnet_trace_lost(tracer->trace)));
}

static int trace_stop(struct control_call *call)
{
    struct tracer *tracer;
    int status = find_tracer(call, &tracer);

    if (status == 0)
        tracer_end(&tracer->ref);
    return status;
}

const struct control_command trace_commands[] = {
    {"trace start", trace_start, .for_anyone = false},
    {"trace read", trace_read, .for_anyone = false},
    {"trace stop", trace_stop, .for_anyone = false},
    {0},
};
