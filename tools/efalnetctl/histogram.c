#include "efalnetctl/histogram.h"

#define STEPS (UINT64_C(1) << HISTOGRAM_STEP_BITS)

void histogram_add(struct histogram *histogram, uint64_t sample)
{
    int shift = 63 - __builtin_clzll(sample | STEPS) - HISTOGRAM_STEP_BITS;
    histogram->buckets[shift * STEPS + (sample >> shift)]++;
    histogram->total++;
}

static uint64_t bucket_middle(uint64_t bucket)
{
    uint64_t shift = bucket < STEPS ? 0 : bucket / STEPS - 1;
    return ((bucket - shift * STEPS) << shift) + (UINT64_C(1) << shift) / 2;
}

uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent)
{
    uint64_t rank = (histogram->total * percent + 99) / 100;
    uint64_t bucket = 0;
    for (uint64_t seen = histogram->buckets[0]; seen < rank;)
        seen += histogram->buckets[++bucket];
    return bucket_middle(bucket);
}
