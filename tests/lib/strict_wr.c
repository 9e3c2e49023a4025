/* src/rdma fails these WRs before a device sees them, but no LND may ask for one at all. */
#include "mock_efa.h"
#include "verify.h"

FAKE(verbs_qp_send);
FAKE(verbs_qp_read);

void fake_verbs_qp_send(struct verbs_qp *qp, const struct verbs_destination *destination,
                        uint32_t length, struct verbs_wr_context context)
{
    VERIFY(verbs_qp_room(qp) && length <= MOCK_SEND_SIZE, "a SEND has no slot, or is too long");
    real_verbs_qp_send(qp, destination, length, context);
}

void fake_verbs_qp_read(struct verbs_qp *qp, const struct verbs_destination *destination,
                        const struct verbs_read *read, struct verbs_wr_context context)
{
    VERIFY(read->length, "rule 7: a READ of no bytes");
    real_verbs_qp_read(qp, destination, read, context);
}
