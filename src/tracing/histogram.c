#include "tracing/histogram.h"

#define STEPS (1 << HISTOGRAM_STEP_BITS)

/* There is one writer, so a load and a store do the work of a locked instruction. */
#define READ(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define WRITE(field, value) atomic_store_explicit(&(field), (value), memory_order_relaxed)

static int bucket_of(Nanos duration) {
  if (duration < STEPS) return (int)duration;
  if (duration >> HISTOGRAM_RANGE_BITS) return HISTOGRAM_BUCKETS - 1;
  int shift = highest_bit((uint64_t)duration) - HISTOGRAM_STEP_BITS;
  return shift * STEPS + (int)(duration >> shift);
}

static Nanos middle_of(int bucket) {
  if (bucket < STEPS) return bucket;
  int shift = bucket / STEPS - 1;
  return ((Nanos)(STEPS + bucket % STEPS) << shift) + ((Nanos)1 << shift) / 2;
}

void histogram_record(Histogram *histogram, Nanos duration) {
  if (duration < 0) duration = 0;
  int bucket = bucket_of(duration);
  WRITE(histogram->buckets[bucket], READ(histogram->buckets[bucket]) + 1);
  WRITE(histogram->sum, READ(histogram->sum) + (double)duration);
  if (duration > READ(histogram->max)) WRITE(histogram->max, duration);
}

void histogram_merge(Histogram *into, const Histogram *from) {
  for (int i = 0; i < HISTOGRAM_BUCKETS; i++)
    WRITE(into->buckets[i], READ(into->buckets[i]) + READ(from->buckets[i]));
  WRITE(into->sum, READ(into->sum) + READ(from->sum));
  WRITE(into->max, nanos_max(READ(into->max), READ(from->max)));
}

static uint64_t count_of(const Histogram *histogram) {
  uint64_t count = 0;
  for (int i = 0; i < HISTOGRAM_BUCKETS; i++) count += READ(histogram->buckets[i]);
  return count;
}

double histogram_percentile(const Histogram *histogram, double fraction) {
  double wanted = fraction * (double)count_of(histogram);
  uint64_t seen = 0;
  for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
    seen += READ(histogram->buckets[i]);
    if (seen > 0 && (double)seen >= wanted)
      return nanos_to_seconds(nanos_min(middle_of(i), READ(histogram->max)));
  }
  return 0;
}

Summary histogram_summary(const Histogram *histogram) {
  uint64_t count = count_of(histogram);
  if (count == 0) return (Summary){0};
  return (Summary){.count = count,
                   .mean = READ(histogram->sum) / (double)count / 1e9,
                   .p50 = histogram_percentile(histogram, 0.50),
                   .p90 = histogram_percentile(histogram, 0.90),
                   .p99 = histogram_percentile(histogram, 0.99),
                   .max = nanos_to_seconds(READ(histogram->max))};
}
