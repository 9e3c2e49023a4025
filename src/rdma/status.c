#include "rdma/status.h"

#include "rdma/provider.h"

struct meaning {
    enum verbs_result result;
    const char *text;
};

static const struct meaning meanings[] = {
    [VERBS_CODE_OK] = {VERBS_OK, "success"},
    [VERBS_CODE_FLUSHED] = {VERBS_LOCAL_ERROR,
                            "cancelled: the queue pair failed or the address handle was destroyed"},
    [VERBS_CODE_INTERNAL] = {VERBS_LOCAL_ERROR,
                             "the local device failed or ran short; check dmesg and ulimit -n"},
    [VERBS_CODE_BAD_OPERATION] = {VERBS_LOCAL_ERROR,
                                  "the local device lacks the operation; use an instance type "
                                  "with RDMA READ"},
    [VERBS_CODE_BAD_ADDRESS_HANDLE] = {VERBS_LOCAL_ERROR, "the address handle is not valid"},
    [VERBS_CODE_BAD_LOCAL_KEY] = {VERBS_LOCAL_ERROR,
                                  "the lkey is gone or does not cover the buffer"},
    [VERBS_CODE_BAD_LENGTH] = {VERBS_LOCAL_ERROR, "the local device does not take that length"},
    [VERBS_CODE_BAD_REMOTE_KEY] = {VERBS_REFUSED,
                                   "the peer refused the rkey or the range; it may have given up "
                                   "on the transfer"},
    [VERBS_CODE_ABORTED] = {VERBS_SILENT, "the peer was reset during the operation"},
    [VERBS_CODE_NO_SUCH_QP] = {VERBS_NO_SUCH_QP,
                               "the peer has no such queue pair; it has stopped or restarted"},
    [VERBS_CODE_NO_RECEIVE] = {VERBS_RNR,
                               "the peer has no receive posted; it is stalled or overloaded"},
    [VERBS_CODE_RECEIVE_TOO_SHORT] = {VERBS_REFUSED,
                                      "the message is longer than the receive buffer"},
    [VERBS_CODE_BAD_ANSWER] = {VERBS_SILENT, "the peer's device gave an unexpected answer"},
    [VERBS_CODE_SILENT] = {VERBS_SILENT,
                           "the peer stopped answering; check that it runs, and this rail's link"},
    [VERBS_CODE_UNKNOWN_PEER] = {VERBS_REFUSED,
                                 "the peer holds no address handle for us; it may have dropped "
                                 "the connection"},
    [VERBS_CODE_UNREACHABLE] =
        {VERBS_UNREACHABLE, "the peer never answered; check that it runs, this rail's link and, "
                            "if no rail reaches it, that the security group allows all traffic "
                            "to and from itself"},
    [VERBS_CODE_FEATURE_MISMATCH] =
        {VERBS_REFUSED, "the two devices differ in features; check the instance types"},
};

static const struct meaning *meaning_of(uint32_t vendor_error)
{
    /* Nothing says that such a message was not delivered. */
    static const struct meaning unknown = {VERBS_SILENT, "the device gave an unknown error"};

    if (vendor_error >= ARRAY_LENGTH(meanings) || !meanings[vendor_error].text)
        return &unknown;
    return &meanings[vendor_error];
}

enum verbs_result verbs_result_of(uint32_t vendor_error)
{
    return meaning_of(vendor_error)->result;
}

const char *verbs_explain(uint32_t vendor_error)
{
    return meaning_of(vendor_error)->text;
}
