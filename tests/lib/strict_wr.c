/* src/rdma fails these WRs before a device sees them, but no LND may ask for one at all. */
#include "mock_efa.h"
#include "verify.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
__typeof__(verbs_qp_send) __real_verbs_qp_send, __wrap_verbs_qp_send;
__typeof__(verbs_qp_read) __real_verbs_qp_read, __wrap_verbs_qp_read;

void __wrap_verbs_qp_send(struct verbs_qp *qp, const struct verbs_destination *destination,
                          uint32_t length, struct verbs_wr_context context)
{
    VERIFY(verbs_qp_room(qp) && length <= MOCK_SEND_SIZE, "a SEND has no slot, or is too long");
    __real_verbs_qp_send(qp, destination, length, context);
}

void __wrap_verbs_qp_read(struct verbs_qp *qp, const struct verbs_destination *destination,
                          const struct verbs_read *read, struct verbs_wr_context context)
{
    VERIFY(read->length, "rule 7: a READ of no bytes");
    __real_verbs_qp_read(qp, destination, read, context);
}
/* NOLINTEND(bugprone-reserved-identifier) */
