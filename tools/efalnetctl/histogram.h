/* Percentiles of any number of samples, in fixed memory and to within 0.4 %. */
#pragma once

#include <stdint.h>

#define HISTOGRAM_STEP_BITS 7 /* each doubling has 128 buckets */

struct histogram {
    uint64_t total;
    uint64_t buckets[(65 - HISTOGRAM_STEP_BITS) << HISTOGRAM_STEP_BITS];
};

void histogram_add(struct histogram *histogram, uint64_t sample);

/* The least value that `percent` of the samples do not exceed; 0 if there are none. */
uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent);
