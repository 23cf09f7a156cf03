/*
 * Durations in fixed memory, with percentiles within 1%. One thread records; any other may merge
 * from it meanwhile, and then sees a snapshot. A zeroed Histogram is empty.
 */
#ifndef TRACING_HISTOGRAM_H
#define TRACING_HISTOGRAM_H

#include "platform/clock.h"

#include <stdatomic.h>

#define HISTOGRAM_STEP_BITS 6
#define HISTOGRAM_RANGE_BITS 50 /* 13 days; longer durations share the last bucket */
#define HISTOGRAM_BUCKETS ((HISTOGRAM_RANGE_BITS - HISTOGRAM_STEP_BITS + 1) << HISTOGRAM_STEP_BITS)

typedef struct {
  _Atomic double sum;
  _Atomic Nanos max;
  _Atomic uint64_t buckets[HISTOGRAM_BUCKETS];
} Histogram;

/* In seconds; all zero when nothing was recorded. */
typedef struct {
  uint64_t count;
  double mean, p50, p90, p99, max;
} Summary;

INTERNAL void histogram_record(Histogram *histogram, Nanos duration);
INTERNAL void histogram_merge(Histogram *into, const Histogram *from);

/* These two need a histogram that nobody is recording in. */
INTERNAL double histogram_percentile(const Histogram *histogram, double fraction);
INTERNAL Summary histogram_summary(const Histogram *histogram);

#endif
