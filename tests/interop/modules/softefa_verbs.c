// SPDX-License-Identifier: GPL-2.0
/* The device's verbs. It has no DMA, so the addresses that it is given are kernel pointers. */
#include "softefa.h"

#include <linux/inet.h>
#include <linux/module.h>
#include <linux/pci.h>

#define QUEUE_DEPTH 64
#define QP_FIRST 16
#define QP_LIMIT 1024
#define MR_LIMIT (1 << 16)
#define DMA_KEY 0xfffff

#define SOFT(type, object) container_of(object, struct soft_##type, ib)

struct soft_device {
    struct ib_device ib;
};

struct soft_pd {
    struct ib_pd ib;
};

struct soft_ah {
    struct ib_ah ib;
    struct list_head node;
    __be32 peer;
};

struct soft_cq {
    struct ib_cq ib;
    struct list_head entries;
    bool armed;
};

struct cq_entry {
    struct list_head node;
    struct ib_wc wc;
};

struct receive {
    u64 id;
    struct ib_sge sink;
};

struct soft_qp {
    struct ib_qp ib;
    u32 qkey;
    u32 generation;
    u32 posted, taken, depth;
    struct receive *receives;
};

struct soft_mr {
    struct ib_mr ib;
    u32 index, key, access;
    bool valid;
    u32 page_count, page_limit;
    u64 pages[];
};

static char *address = "";
module_param(address, charp, 0444);
MODULE_PARM_DESC(address, "The guest's IPv4 address");
static __be32 own_address;

static DEFINE_IDA(mr_indexes);
static DEFINE_SPINLOCK(lock); /* guards these, and all queues */
static struct soft_qp *qps[QP_LIMIT];
static struct soft_mr *mrs[MR_LIMIT];
static LIST_HEAD(address_handles);
static u32 qp_generation;

static void add_completion(struct soft_qp *qp, struct ib_wc wc)
{
    struct soft_cq *cq = SOFT(cq, wc.opcode == IB_WC_RECV ? qp->ib.recv_cq : qp->ib.send_cq);
    struct cq_entry *entry = kzalloc(sizeof(*entry), GFP_ATOMIC);

    if (WARN_ON(!entry))
        return;
    entry->wc = wc;
    entry->wc.qp = &qp->ib;
    entry->wc.status = wc.vendor_err ? IB_WC_GENERAL_ERR : IB_WC_SUCCESS;
    list_add_tail(&entry->node, &cq->entries);
    if (cq->armed) {
        cq->armed = false;
        cq->ib.comp_handler(&cq->ib, cq->ib.cq_context);
    }
}

static struct soft_mr *find_mr(u32 key)
{
    u32 index = key & ~EFA_MR_GEN_MASK;
    struct soft_mr *mr = index < MR_LIMIT ? mrs[index] : NULL;

    return mr && mr->valid && mr->key == key ? mr : NULL;
}

/* `access` is IB_ACCESS_LOCAL_WRITE to copy into the region, or IB_ACCESS_REMOTE_READ. */
static bool copy_mr(u32 key, u64 start, u8 *data, u32 length, int access)
{
    struct soft_mr *mr = find_mr(key);

    if (!mr || !(mr->access & access) || start < mr->ib.iova || length > mr->ib.length ||
        start - mr->ib.iova > mr->ib.length - length)
        return false;
    for (u64 offset = start - (mr->ib.iova & PAGE_MASK); length;) {
        u32 piece = min_t(u32, length, PAGE_SIZE - offset_in_page(offset));
        u8 *memory = (u8 *)mr->pages[offset >> PAGE_SHIFT] + offset_in_page(offset);

        if (access == IB_ACCESS_LOCAL_WRITE)
            memcpy(memory, data, piece);
        else
            memcpy(data, memory, piece);
        data += piece;
        offset += piece;
        length -= piece;
    }
    return true;
}

static int serve_read(const struct frame *frame, u8 *data, __be32 peer)
{
    struct soft_ah *ah;

    list_for_each_entry(ah, &address_handles, node) {
        if (ah->peer != peer)
            continue;
        bool copied = copy_mr(frame->remote_key, frame->remote_address, data, frame->length,
                              IB_ACCESS_REMOTE_READ);
        return copied ? 0 : CODE_BAD_REMOTE_KEY;
    }
    return CODE_NO_ADDRESS_HANDLE;
}

static int serve_send(struct soft_qp *qp, const struct frame *frame, const u8 *data)
{
    const struct receive *receive = &qp->receives[qp->taken % qp->depth];

    if (qp->taken == qp->posted)
        return CODE_NOT_READY;
    if (frame->length > receive->sink.length)
        return CODE_TOO_LONG;
    qp->taken++;
    memcpy((void *)receive->sink.addr, data, frame->length);
    add_completion(qp, (struct ib_wc){.wr_id = receive->id,
                                      .opcode = IB_WC_RECV,
                                      .byte_len = frame->length,
                                      .src_qp = frame->requester_qp});
    return 0;
}

int softefa_serve(const struct frame *frame, u8 *data, __be32 peer)
{
    int code = CODE_BAD_QP;

    spin_lock_irq(&lock);
    struct soft_qp *qp = frame->responder_qp < QP_LIMIT ? qps[frame->responder_qp] : NULL;

    if (qp && qp->qkey == frame->qkey)
        code =
            frame->kind == FRAME_READ ? serve_read(frame, data, peer) : serve_send(qp, frame, data);
    spin_unlock_irq(&lock);
    return code;
}

static void complete_request(struct soft_qp *qp, const struct request *request, int code, u8 *data)
{
    const struct ib_sge *local = &request->local;
    bool is_read = request->frame.kind == FRAME_READ;

    if (is_read && !code &&
        !copy_mr(local->lkey, local->addr, data, local->length, IB_ACCESS_LOCAL_WRITE))
        code = CODE_BAD_LOCAL_KEY;
    add_completion(qp, (struct ib_wc){.wr_id = request->id,
                                      .opcode = is_read ? IB_WC_RDMA_READ : IB_WC_SEND,
                                      .vendor_err = code,
                                      .byte_len = local->length});
}

void softefa_finish(struct request *request, int code, u8 *data)
{
    spin_lock_irq(&lock);
    struct soft_qp *qp = qps[request->frame.requester_qp];
    bool qp_lives = qp && qp->generation == request->qp_generation;

    if (qp_lives && code != CODE_NOT_READY)
        complete_request(qp, request, code, data);
    spin_unlock_irq(&lock);
    if (qp_lives && code == CODE_NOT_READY)
        softefa_wire_post(request);
    else
        kfree(request);
}

static int post_request(struct soft_qp *qp, const struct ib_send_wr *wr)
{
    bool is_read = wr->opcode == IB_WR_RDMA_READ;
    const struct ib_sge *local = wr->sg_list;
    struct request *request =
        kzalloc(struct_size(request, data, is_read ? 0 : local->length), GFP_ATOMIC);

    if (!request)
        return -ENOMEM;
    request->id = wr->wr_id;
    request->local = *local;
    request->qp_generation = qp->generation;
    request->peer = SOFT(ah, srd_wr(wr)->ah)->peer;
    request->frame = (struct frame){.kind = is_read ? FRAME_READ : FRAME_SEND,
                                    .requester_qp = qp->ib.qp_num,
                                    .responder_qp = srd_wr(wr)->remote_qpn,
                                    .qkey = srd_wr(wr)->remote_qkey,
                                    .length = local->length};
    if (is_read) {
        request->frame.remote_key = srd_rdma_wr(wr)->rkey;
        request->frame.remote_address = srd_rdma_wr(wr)->remote_addr;
    } else {
        memcpy(request->data, (void *)local->addr, local->length);
    }
    softefa_wire_post(request);
    return 0;
}

static int post_one(struct soft_qp *qp, const struct ib_send_wr *wr)
{
    struct soft_mr *mr;

    switch (wr->opcode) {
    case IB_WR_REG_MR:
        mr = SOFT(mr, reg_wr(wr)->mr);
        mr->key = reg_wr(wr)->key;
        mr->access = reg_wr(wr)->access;
        mr->valid = true;
        add_completion(qp, (struct ib_wc){.wr_id = wr->wr_id, .opcode = IB_WC_REG_MR});
        return 0;
    case IB_WR_LOCAL_INV:
        mr = find_mr(wr->ex.invalidate_rkey);
        if (mr)
            mr->valid = false;
        add_completion(qp, (struct ib_wc){.wr_id = wr->wr_id,
                                          .opcode = IB_WC_LOCAL_INV,
                                          .vendor_err = mr ? 0 : CODE_BAD_LOCAL_KEY});
        return 0;
    case IB_WR_SEND:
    case IB_WR_RDMA_READ:
        return post_request(qp, wr);
    default:
        return -EINVAL;
    }
}

static int soft_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
                          const struct ib_send_wr **bad)
{
    unsigned long flags;
    int status = 0;

    spin_lock_irqsave(&lock, flags);
    while (wr && !(status = post_one(SOFT(qp, qp), wr)))
        wr = wr->next;
    spin_unlock_irqrestore(&lock, flags);
    *bad = wr;
    return status;
}

static int soft_post_recv(struct ib_qp *ib, const struct ib_recv_wr *wr,
                          const struct ib_recv_wr **bad)
{
    struct soft_qp *qp = SOFT(qp, ib);
    unsigned long flags;

    spin_lock_irqsave(&lock, flags);
    for (; wr && qp->posted - qp->taken < qp->depth; wr = wr->next)
        qp->receives[qp->posted++ % qp->depth] = (struct receive){wr->wr_id, *wr->sg_list};
    spin_unlock_irqrestore(&lock, flags);
    *bad = wr;
    return wr ? -ENOMEM : 0;
}

static int soft_poll_cq(struct ib_cq *cq, int limit, struct ib_wc *wcs)
{
    struct list_head *entries = &SOFT(cq, cq)->entries;
    unsigned long flags;
    int count = 0;

    spin_lock_irqsave(&lock, flags);
    while (count < limit && !list_empty(entries)) {
        struct cq_entry *entry = list_first_entry(entries, struct cq_entry, node);

        wcs[count++] = entry->wc;
        list_del(&entry->node);
        kfree(entry);
    }
    spin_unlock_irqrestore(&lock, flags);
    return count;
}

static int soft_req_notify_cq(struct ib_cq *ib, enum ib_cq_notify_flags wanted)
{
    struct soft_cq *cq = SOFT(cq, ib);
    unsigned long flags;

    spin_lock_irqsave(&lock, flags);
    cq->armed = true;
    bool missed = (wanted & IB_CQ_REPORT_MISSED_EVENTS) && !list_empty(&cq->entries);
    spin_unlock_irqrestore(&lock, flags);
    return missed;
}

static int soft_create_cq(struct ib_cq *cq, const struct ib_cq_init_attr *attributes,
                          struct ib_udata *user)
{
    INIT_LIST_HEAD(&SOFT(cq, cq)->entries);
    return 0;
}

static int soft_destroy_cq(struct ib_cq *cq, struct ib_udata *user)
{
    struct ib_wc wc;

    while (soft_poll_cq(cq, 1, &wc))
        continue;
    return 0;
}

static int soft_create_qp(struct ib_qp *ib, struct ib_qp_init_attr *attributes,
                          struct ib_udata *user)
{
    struct soft_qp *qp = SOFT(qp, ib);
    u32 number = QP_FIRST;

    if (attributes->qp_type != EFA_QPT_SRD)
        return -EOPNOTSUPP;
    qp->depth = attributes->cap.max_recv_wr;
    qp->receives = kvcalloc(qp->depth, sizeof(*qp->receives), GFP_KERNEL);
    if (!qp->receives)
        return -ENOMEM;
    spin_lock_irq(&lock);
    while (number < QP_LIMIT && qps[number])
        number++;
    if (number < QP_LIMIT)
        qps[number] = qp;
    ib->qp_num = number;
    qp->generation = ++qp_generation;
    spin_unlock_irq(&lock);
    if (number < QP_LIMIT)
        return 0;
    kvfree(qp->receives);
    return -ENOMEM;
}

static int soft_modify_qp(struct ib_qp *qp, struct ib_qp_attr *attributes, int mask,
                          struct ib_udata *user)
{
    if (mask & IB_QP_QKEY)
        SOFT(qp, qp)->qkey = attributes->qkey;
    return 0;
}

static int soft_destroy_qp(struct ib_qp *qp, struct ib_udata *user)
{
    spin_lock_irq(&lock);
    qps[qp->qp_num] = NULL;
    spin_unlock_irq(&lock);
    kvfree(SOFT(qp, qp)->receives);
    return 0;
}

static struct ib_mr *soft_alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 page_limit)
{
    struct soft_mr *mr = kzalloc(struct_size(mr, pages, page_limit), GFP_KERNEL);
    int index = mr ? ida_alloc_range(&mr_indexes, 1, MR_LIMIT - 1, GFP_KERNEL) : -ENOMEM;

    if (index < 0) {
        kfree(mr);
        return ERR_PTR(index);
    }
    mr->page_limit = page_limit;
    mr->ib.lkey = mr->ib.rkey = mr->index = index;
    spin_lock_irq(&lock);
    mrs[index] = mr;
    spin_unlock_irq(&lock);
    return &mr->ib;
}

static struct ib_mr *soft_get_dma_mr(struct ib_pd *pd, int access)
{
    struct soft_mr *mr = kzalloc(sizeof(*mr), GFP_KERNEL);

    if (!mr)
        return ERR_PTR(-ENOMEM);
    mr->ib.lkey = DMA_KEY;
    return &mr->ib;
}

static struct ib_mr *soft_reg_user_mr(struct ib_pd *pd, u64 start, u64 length, u64 iova, int access,
                                      struct ib_udata *user)
{
    return ERR_PTR(-EOPNOTSUPP);
}

static int soft_dereg_mr(struct ib_mr *ib, struct ib_udata *user)
{
    struct soft_mr *mr = SOFT(mr, ib);

    spin_lock_irq(&lock);
    mrs[mr->index] = NULL;
    spin_unlock_irq(&lock);
    if (mr->index)
        ida_free(&mr_indexes, mr->index);
    kfree(mr);
    return 0;
}

static int add_page(struct ib_mr *ib, u64 page)
{
    struct soft_mr *mr = SOFT(mr, ib);

    if (mr->page_count == mr->page_limit)
        return -ENOMEM;
    mr->pages[mr->page_count++] = page;
    return 0;
}

static int soft_map_mr_sg(struct ib_mr *mr, struct scatterlist *list, int count,
                          unsigned int *offset)
{
    SOFT(mr, mr)->page_count = 0;
    return ib_sg_to_pages(mr, list, count, offset, add_page);
}

static int soft_create_ah(struct ib_ah *ib, struct rdma_ah_init_attr *attributes,
                          struct ib_udata *user)
{
    struct soft_ah *ah = SOFT(ah, ib);
    unsigned long flags;

    memcpy(&ah->peer, attributes->ah_attr->grh.dgid.raw + 12, sizeof(ah->peer));
    spin_lock_irqsave(&lock, flags);
    list_add(&ah->node, &address_handles);
    spin_unlock_irqrestore(&lock, flags);
    return 0;
}

static int soft_destroy_ah(struct ib_ah *ah, u32 destroy_flags)
{
    unsigned long flags;

    spin_lock_irqsave(&lock, flags);
    list_del(&SOFT(ah, ah)->node);
    spin_unlock_irqrestore(&lock, flags);
    return 0;
}

static int soft_query_gid(struct ib_device *device, u32 port, int index, union ib_gid *gid)
{
    *gid = (union ib_gid){.raw = {0xfe, 0x80}};
    memcpy(gid->raw + 12, &own_address, sizeof(own_address));
    return 0;
}

static int soft_query_device(struct ib_device *device, struct ib_device_attr *attributes,
                             struct ib_udata *user)
{
    attributes->max_qp_wr = QUEUE_DEPTH;
    attributes->max_cqe = 2 * QUEUE_DEPTH;
    return 0;
}

static int soft_query_port(struct ib_device *device, u32 port, struct ib_port_attr *attributes)
{
    attributes->state = IB_PORT_ACTIVE;
    attributes->gid_tbl_len = 1;
    attributes->pkey_tbl_len = 1;
    return 0;
}

static int soft_get_port_immutable(struct ib_device *device, u32 port,
                                   struct ib_port_immutable *attributes)
{
    attributes->gid_tbl_len = 1;
    attributes->pkey_tbl_len = 1;
    return 0;
}

static int soft_query_pkey(struct ib_device *device, u32 port, u16 index, u16 *pkey)
{
    *pkey = 0xffff;
    return 0;
}

static int accept_pd(struct ib_pd *pd, struct ib_udata *user)
{
    return 0;
}

static const struct ib_device_ops operations = {
    .owner = THIS_MODULE,
    .driver_id = RDMA_DRIVER_EFA,
    .alloc_pd = accept_pd,
    .dealloc_pd = accept_pd,
    .query_device = soft_query_device,
    .query_port = soft_query_port,
    .query_gid = soft_query_gid,
    .query_pkey = soft_query_pkey,
    .get_port_immutable = soft_get_port_immutable,
    .create_ah = soft_create_ah,
    .destroy_ah = soft_destroy_ah,
    .create_qp = soft_create_qp,
    .modify_qp = soft_modify_qp,
    .destroy_qp = soft_destroy_qp,
    .create_cq = soft_create_cq,
    .destroy_cq = soft_destroy_cq,
    .poll_cq = soft_poll_cq,
    .req_notify_cq = soft_req_notify_cq,
    .post_send = soft_post_send,
    .post_recv = soft_post_recv,
    .get_dma_mr = soft_get_dma_mr,
    .reg_user_mr = soft_reg_user_mr,
    .alloc_mr = soft_alloc_mr,
    .map_mr_sg = soft_map_mr_sg,
    .dereg_mr = soft_dereg_mr,
    INIT_RDMA_OBJ_SIZE(ib_pd, soft_pd, ib),
    INIT_RDMA_OBJ_SIZE(ib_ah, soft_ah, ib),
    INIT_RDMA_OBJ_SIZE(ib_cq, soft_cq, ib),
    INIT_RDMA_OBJ_SIZE(ib_qp, soft_qp, ib),
};

static int __init softefa_init(void)
{
    /* kefalnd makes its small NID from the parent's PCI address. */
    struct pci_dev *parent = pci_get_class(PCI_CLASS_NETWORK_ETHERNET << 8, NULL);
    struct soft_device *device = parent ? ib_alloc_device(soft_device, ib) : NULL;

    if (!device)
        return -ENODEV;
    own_address = in_aton(address);
    device->ib.node_type = RDMA_NODE_UNSPECIFIED;
    device->ib.phys_port_cnt = 1;
    device->ib.num_comp_vectors = 1;
    device->ib.dev.parent = &parent->dev;
    ib_set_device_ops(&device->ib, &operations);

    int status = ib_register_device(&device->ib, "efa_%d", NULL);

    if (!status) {
        status = softefa_wire_start(own_address);
        if (status)
            ib_unregister_device(&device->ib);
    }
    if (status)
        ib_dealloc_device(&device->ib);
    return status;
}

module_init(softefa_init);
MODULE_DESCRIPTION("A software EFA device for efalnetd's interoperability tests");
MODULE_LICENSE("GPL");
