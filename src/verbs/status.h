/* EFA's own completion codes, as `vendor_err` gives them in every version of libefa. */
#pragma once

enum efa_status {
    EFA_STATUS_OK = 0,
    EFA_STATUS_FLUSHED = 1,
    EFA_STATUS_INTERNAL = 2,
    EFA_STATUS_BAD_OPERATION = 3,
    EFA_STATUS_BAD_ADDRESS_HANDLE = 4,
    EFA_STATUS_BAD_LOCAL_KEY = 5,
    EFA_STATUS_BAD_LENGTH = 6,
    EFA_STATUS_BAD_REMOTE_KEY = 7,
    EFA_STATUS_ABORTED = 8,
    EFA_STATUS_NO_SUCH_QP = 9,
    EFA_STATUS_NO_RECEIVE = 10,
    EFA_STATUS_RECEIVE_TOO_SHORT = 11,
    EFA_STATUS_BAD_ANSWER = 12,
    EFA_STATUS_SILENT = 13,
    EFA_STATUS_UNKNOWN_PEER = 14,
    EFA_STATUS_UNREACHABLE = 15,
    EFA_STATUS_FEATURE_MISMATCH = 18,
};

/* The `rnr_retry` that never gives up. */
#define EFA_RETRY_FOR_EVER 7
