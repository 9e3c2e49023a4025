/*
 * How 64-bit positions map to LNet's 32-bit offsets; see docs/reference/large-transfers.md.
 * Segment k is an entry that begins at k times 2 GiB and is as long as an entry can be. Segments
 * overlap, so that any piece lies in one, and the first is an ordinary entry.
 */
#pragma once

#include <stdint.h>

#define SEGMENT_STRIDE (UINT64_C(1) << 31)
#define SEGMENT_SHIFT 48

/* The last number is not a segment. It addresses a file's struct file_record. */
#define SEGMENT_OF_RECORD 0xffffU
#define SEGMENTS_END (SEGMENT_OF_RECORD * SEGMENT_STRIDE)

#define FILE_RECORD_MAGIC UINT64_C(0x31454c4946414645)

/* Little-endian. */
struct file_record {
    uint64_t magic; /* since an entry with ignore bits answers with its own data */
    uint64_t size;
    uint64_t version; /* differs for each offer */
};

static inline uint64_t segment_bits(uint64_t match_bits, uint64_t segment)
{
    return match_bits ^ segment << SEGMENT_SHIFT;
}

/* The first segment that reaches `end`. */
static inline uint64_t segment_reaching(uint64_t end)
{
    return end <= UINT32_MAX ? 0 : end / SEGMENT_STRIDE - 1;
}
