// SPDX-License-Identifier: GPL-2.0
/*
 * An ordinary user of a kernel's LNet, with one buffer. It is driven by writing to the parameter
 * `command`:
 *
 *     offer SIZE SEED BITS                       takes one PUT or GET
 *     put|get SIZE SEED BITS OFFSET NID SOURCE   SOURCE is a local NID, or "any"
 *     finish MILLISECONDS                        waits for the last event, and then unlinks
 *     lazy 0|1
 *
 * SEED gives the buffer's first contents. Reading `command` gives a line for each event, and the
 * CRC-32 of the buffer and of the guard that follows it.
 */
#define DEBUG_SUBSYSTEM S_LNET

#include <linux/crc32.h>
#include <linux/module.h>
#include <linux/vmalloc.h>

#if __has_include(<linux/lnet/lib-lnet.h>)
#include <linux/lnet/lib-lnet.h>
#else
#include <lnet/lib-lnet.h>
#endif

#define PORTAL 40
#define GUARD_SIZE 64
#define EVENTS_MAX 4

/* The parameter's lock orders commands, and LNet delivers a descriptor's events one at a time. */
static u8 *buffer;
static unsigned int buffer_size;
static struct lnet_handle_md handle;
static bool busy;
static DECLARE_COMPLETION(unlinked);
static struct lnet_event events[EVENTS_MAX];
static unsigned int event_count;

static void take_event(struct lnet_event *event)
{
    if (event_count < EVENTS_MAX)
        events[event_count++] = *event;
    if (event->unlinked)
        complete(&unlinked);
}

static void fill(unsigned int size, u32 seed)
{
    __le32 *words = (__le32 *)buffer;

    buffer_size = size;
    for (u32 i = 0; i < DIV_ROUND_UP(size + GUARD_SIZE, sizeof(*words)); i++)
        words[i] = cpu_to_le32((seed + i) * 2654435761U);
}

struct request {
    bool is_put;
    u64 bits;
    unsigned int offset;
    char target[64];
    char source[64];
};

/* The fields go by position, since their names differ between releases. */
static struct lnet_md descriptor(int threshold, unsigned int options)
{
    const int max_size = 0;
    void *user_pointer = NULL;

    options |= LNET_MD_TRUNCATE;
    return (struct lnet_md){buffer,  buffer_size,  threshold, max_size,
                            options, user_pointer, take_event};
}

static int offer(u64 bits)
{
    const struct lnet_md md =
        descriptor(1, LNET_MD_OP_PUT | LNET_MD_OP_GET | LNET_MD_MANAGE_REMOTE);
    struct lnet_processid anyone = {.nid = LNET_ANY_NID, .pid = LNET_PID_ANY};
    struct lnet_me *me = LNetMEAttach(PORTAL, &anyone, bits, 0, LNET_UNLINK, LNET_INS_AFTER);

    return IS_ERR(me) ? PTR_ERR(me) : LNetMDAttach(me, &md, LNET_UNLINK, &handle);
}

/* Lustre 2.15 sends only to small NIDs. */
static int transmit(const struct request *request)
{
#ifdef POKE_SMALL_NIDS
    struct lnet_process_id target = {libcfs_str2nid(request->target), LNET_PID_LUSTRE};
    lnet_nid_t source = libcfs_str2nid(request->source);

    if (target.nid == LNET_NID_ANY)
        return -EINVAL;
#else
    struct lnet_processid peer = {.pid = LNET_PID_LUSTRE};
    struct lnet_processid *target = &peer;
    struct lnet_nid own;
    struct lnet_nid *source = libcfs_strnid(&own, request->source) ? NULL : &own;

    if (libcfs_strnid(&peer.nid, request->target))
        return -EINVAL;
#endif
    if (request->is_put)
        return LNetPut(source, handle, LNET_ACK_REQ, target, PORTAL, request->bits, request->offset,
                       0);
    return LNetGet(source, handle, target, PORTAL, request->bits, request->offset, false);
}

static int send_request(const struct request *request)
{
    const struct lnet_md md = descriptor(2, 0);
    int status = LNetMDBind(&md, LNET_UNLINK, &handle);

    if (status)
        return status;
    status = transmit(request);
    if (status) {
        LNetMDUnlink(handle);
        wait_for_completion(&unlinked);
    }
    return status;
}

static int start(const char *line)
{
    char verb[8];
    unsigned int size, seed;
    struct request request;
    int fields = sscanf(line, "%7s %u %u %llu %u %63s %63s", verb, &size, &seed, &request.bits,
                        &request.offset, request.target, request.source);
    bool is_offer = fields == 4 && !strcmp(verb, "offer");
    bool is_request = fields == 7 && (!strcmp(verb, "put") || !strcmp(verb, "get"));

    if (!(is_offer || is_request) || size > LNET_MTU)
        return -EINVAL;
    if (busy)
        return -EBUSY;
    fill(size, seed);
    event_count = 0;
    reinit_completion(&unlinked);
    request.is_put = !strcmp(verb, "put");

    int status = is_offer ? offer(request.bits) : send_request(&request);

    busy = status == 0;
    return status;
}

static int finish(unsigned int milliseconds)
{
    if (busy && !wait_for_completion_timeout(&unlinked, msecs_to_jiffies(milliseconds))) {
        LNetMDUnlink(handle);
        /* A transport that still has the buffer keeps it until the peer answers. */
        if (!wait_for_completion_timeout(&unlinked, 10 * HZ))
            return -EBUSY;
    }
    busy = false;
    return 0;
}

static int run_command(const char *line, const struct kernel_param *parameter)
{
    unsigned int value;

    if (!buffer)
        return -EINVAL;
    if (sscanf(line, "finish %u", &value) == 1)
        return finish(value);
    if (sscanf(line, "lazy %u", &value) == 1)
        return value ? LNetSetLazyPortal(PORTAL) : LNetClearLazyPortal(PORTAL);
    return start(line);
}

static int report(char *text, const struct kernel_param *parameter)
{
    static const char *const kinds[] = {
        [LNET_EVENT_GET] = "GET", [LNET_EVENT_PUT] = "PUT",   [LNET_EVENT_REPLY] = "REPLY",
        [LNET_EVENT_ACK] = "ACK", [LNET_EVENT_SEND] = "SEND", [LNET_EVENT_UNLINK] = "UNLINK",
    };
    int length = 0;

    if (busy || !buffer)
        return -EBUSY;
    for (struct lnet_event *event = events; event < events + event_count; event++)
        length += sysfs_emit_at(text, length, "%s %d %u %s\n", kinds[event->type], event->status,
                                event->mlength, libcfs_nidstr(&event->sender));
    return length +
           sysfs_emit_at(text, length, "%u\n", ~crc32_le(~0, buffer, buffer_size + GUARD_SIZE));
}

static int __init poke_init(void)
{
    int status = LNetNIInit(LNET_PID_LUSTRE);

    if (status < 0)
        return status;
    buffer = vzalloc(LNET_MTU + GUARD_SIZE);
    if (buffer)
        return 0;
    LNetNIFini();
    return -ENOMEM;
}

static void __exit poke_exit(void)
{
    LNetClearLazyPortal(PORTAL);
    if (busy) {
        LNetMDUnlink(handle);
        wait_for_completion(&unlinked);
    }
    LNetNIFini();
    vfree(buffer);
}

static const struct kernel_param_ops command_ops = {.set = run_command, .get = report};
module_param_cb(command, &command_ops, NULL, 0600);
module_init(poke_init);
module_exit(poke_exit);
MODULE_DESCRIPTION("Sends and takes LNet messages for efalnetd's interoperability tests");
MODULE_LICENSE("GPL");
