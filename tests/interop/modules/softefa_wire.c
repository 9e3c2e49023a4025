// SPDX-License-Identifier: GPL-2.0
/* The device's connections: one thread sends requests, and one for each caller answers them. */
#include "softefa.h"

#include <linux/delay.h>
#include <linux/kthread.h>
#include <net/tcp.h>

#define PORT 9880
#define MAGIC 0x31445253 /* "SRD1" */
#define PATIENCE (10 * HZ)

struct link {
    struct list_head node;
    __be32 peer;
    struct socket *socket;
};

static DEFINE_SPINLOCK(requests_lock);
static LIST_HEAD(requests);
static DECLARE_WAIT_QUEUE_HEAD(requests_wait);
static LIST_HEAD(links); /* the requester's own */

static bool write_all(struct socket *socket, void *data, size_t length, int flags)
{
    struct msghdr message = {.msg_flags = MSG_NOSIGNAL | flags};
    struct kvec vector = {data, length};

    return !length || kernel_sendmsg(socket, &message, &vector, 1, length) == length;
}

static bool read_all(struct socket *socket, void *data, size_t length)
{
    struct msghdr message = {};
    struct kvec vector = {data, length};

    return !length || kernel_recvmsg(socket, &message, &vector, 1, length, MSG_WAITALL) == length;
}

static bool write_frame(struct socket *socket, struct frame *frame, void *data)
{
    u32 length = frame->kind == FRAME_READ ? 0 : frame->length;

    frame->magic = MAGIC;
    return write_all(socket, frame, sizeof(*frame), length ? MSG_MORE : 0) &&
           write_all(socket, data, length, 0);
}

static bool read_frame(struct socket *socket, struct frame *frame, void *data)
{
    return read_all(socket, frame, sizeof(*frame)) && frame->magic == MAGIC &&
           frame->length <= SOFTEFA_LENGTH_MAX &&
           read_all(socket, data, frame->kind == FRAME_READ ? 0 : frame->length);
}

static int run_responder(void *argument)
{
    struct socket *socket = argument;
    u8 *data = vmalloc(SOFTEFA_LENGTH_MAX);
    struct frame frame;

    while (data && read_frame(socket, &frame, data) &&
           (frame.kind == FRAME_SEND || frame.kind == FRAME_READ)) {
        frame.status = softefa_serve(&frame, data, socket->sk->sk_daddr);
        if (frame.kind == FRAME_SEND || frame.status)
            frame.length = 0;
        frame.kind = FRAME_ANSWER;
        if (!write_frame(socket, &frame, data))
            break;
    }
    vfree(data);
    sock_release(socket);
    return 0;
}

static int run_acceptor(void *listener)
{
    struct socket *socket;

    while (!kthread_should_stop()) {
        if (kernel_accept(listener, &socket, 0))
            continue;
        tcp_sock_set_nodelay(socket->sk);
        if (IS_ERR(kthread_run(run_responder, socket, "softefa_answer")))
            sock_release(socket);
    }
    return 0;
}

static struct link *link_to(__be32 peer)
{
    struct link *link;

    list_for_each_entry(link, &links, node) {
        if (link->peer == peer)
            return link;
    }
    link = kzalloc(sizeof(*link), GFP_KERNEL | __GFP_NOFAIL);
    link->peer = peer;
    list_add(&link->node, &links);
    return link;
}

static void link_close(struct link *link)
{
    sock_release(link->socket);
    link->socket = NULL;
}

static bool link_connect(struct link *link)
{
    struct sockaddr_in address = {AF_INET, htons(PORT), {link->peer}};

    if (link->socket && link->socket->sk->sk_state == TCP_ESTABLISHED)
        return true;
    if (link->socket)
        link_close(link);
    if (sock_create_kern(&init_net, AF_INET, SOCK_STREAM, 0, &link->socket))
        return false;
    link->socket->sk->sk_rcvtimeo = PATIENCE;
    link->socket->sk->sk_sndtimeo = PATIENCE;
    tcp_sock_set_nodelay(link->socket->sk);
    if (kernel_connect(link->socket, (struct sockaddr *)&address, sizeof(address), 0))
        link_close(link);
    return link->socket;
}

static int exchange(struct request *request, u8 *data)
{
    struct link *link = link_to(request->peer);
    struct frame answer;

    if (!link_connect(link))
        return CODE_UNREACHABLE;
    if (!write_frame(link->socket, &request->frame, request->data) ||
        !read_frame(link->socket, &answer, data)) {
        link_close(link);
        return CODE_SILENT;
    }
    if (answer.status)
        return answer.status;
    u32 wanted = request->frame.kind == FRAME_READ ? request->frame.length : 0;
    return answer.kind == FRAME_ANSWER && answer.length == wanted ? 0 : CODE_BAD_ANSWER;
}

static struct request *take_request(void)
{
    spin_lock_irq(&requests_lock);
    struct request *request = list_first_entry_or_null(&requests, struct request, node);

    if (request)
        list_del(&request->node);
    spin_unlock_irq(&requests_lock);
    return request;
}

static int run_requester(void *data)
{
    struct request *request;

    while (!wait_event_interruptible(requests_wait, (request = take_request()))) {
        int code = exchange(request, data);

        if (code == CODE_NOT_READY)
            msleep(1);
        softefa_finish(request, code, data);
    }
    return 0;
}

void softefa_wire_post(struct request *request)
{
    unsigned long flags;

    spin_lock_irqsave(&requests_lock, flags);
    list_add_tail(&request->node, &requests);
    spin_unlock_irqrestore(&requests_lock, flags);
    wake_up(&requests_wait);
}

int softefa_wire_start(__be32 own)
{
    static u8 data[SOFTEFA_LENGTH_MAX];
    struct sockaddr_in address = {AF_INET, htons(PORT), {own}};
    struct socket *listener;
    int status = sock_create_kern(&init_net, AF_INET, SOCK_STREAM, 0, &listener);

    if (status)
        return status;
    status = kernel_bind(listener, (struct sockaddr *)&address, sizeof(address));
    if (!status)
        status = kernel_listen(listener, 8);
    if (status) {
        sock_release(listener);
        return status;
    }
    WARN_ON(IS_ERR(kthread_run(run_requester, data, "softefa_ask")));
    WARN_ON(IS_ERR(kthread_run(run_acceptor, listener, "softefa_accept")));
    return 0;
}
