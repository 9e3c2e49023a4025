/* SPDX-License-Identifier: GPL-2.0 */
/*
 * An EFA device for test guests, with the kernel verbs that kefalnd needs and the wire of
 * docs/reference/software-device.md. It does one operation at a time, in order, and cannot be
 * unloaded.
 */
#pragma once

#include <efa_verbs.h>

#define SOFTEFA_LENGTH_MAX (1 << 20)

enum frame_kind {
    FRAME_SEND = 1,
    FRAME_READ,
    FRAME_ANSWER,
};

enum code {
    CODE_BAD_LOCAL_KEY = 5,
    CODE_BAD_REMOTE_KEY = 7,
    CODE_BAD_QP = 9,
    CODE_NOT_READY = 10,
    CODE_TOO_LONG = 11,
    CODE_BAD_ANSWER = 12,
    CODE_SILENT = 13,
    CODE_NO_ADDRESS_HANDLE = 14,
    CODE_UNREACHABLE = 15,
};

/* The guests are little-endian, like the wire. */
struct frame {
    u32 magic;
    u8 kind;
    u8 status;
    u16 tag;
    u16 requester_qp;
    u16 responder_qp;
    u32 qkey;
    u32 length;
    u32 remote_key;
    u64 remote_address;
};

struct request {
    struct list_head node;
    struct frame frame;
    __be32 peer;
    u32 qp_generation; /* tells its QP from a later one with that number */
    u64 id;
    struct ib_sge local;
    u8 data[]; /* of a SEND */
};

int softefa_wire_start(__be32 address);
void softefa_wire_post(struct request *request);

/* Carries out a peer's request, with `data` as the source or sink, and returns its code. */
int softefa_serve(const struct frame *frame, u8 *data, __be32 peer);

/* Completes and frees the request, or posts it again if the receiver was not ready. */
void softefa_finish(struct request *request, int code, u8 *data);
