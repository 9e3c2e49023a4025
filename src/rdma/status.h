/* EFA's own completion codes, as `vendor_err` gives them in every version of libefa. */
#pragma once

enum verbs_code {
    VERBS_CODE_OK = 0,
    VERBS_CODE_FLUSHED = 1,
    VERBS_CODE_INTERNAL = 2,
    VERBS_CODE_BAD_OPERATION = 3,
    VERBS_CODE_BAD_ADDRESS_HANDLE = 4,
    VERBS_CODE_BAD_LOCAL_KEY = 5,
    VERBS_CODE_BAD_LENGTH = 6,
    VERBS_CODE_BAD_REMOTE_KEY = 7,
    VERBS_CODE_ABORTED = 8,
    VERBS_CODE_NO_SUCH_QP = 9,
    VERBS_CODE_NO_RECEIVE = 10,
    VERBS_CODE_RECEIVE_TOO_SHORT = 11,
    VERBS_CODE_BAD_ANSWER = 12,
    VERBS_CODE_SILENT = 13,
    VERBS_CODE_UNKNOWN_PEER = 14,
    VERBS_CODE_UNREACHABLE = 15,
    VERBS_CODE_FEATURE_MISMATCH = 18,
};

/* The `rnr_retry` that never gives up. */
#define VERBS_RETRY_FOR_EVER 7
