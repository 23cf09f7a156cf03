/* Monotonic time. Any thread. */
#ifndef PLATFORM_CLOCK_H
#define PLATFORM_CLOCK_H

#include "platform/compiler.h"

#include <stdint.h>

typedef int64_t Nanos;

#define MICROSECOND ((Nanos)1000)
#define MILLISECOND ((Nanos)1000000)
#define SECOND ((Nanos)1000000000)
/* As a duration, no limit; as an instant, one that never comes. Sums saturate at it. */
#define NEVER INT64_MAX

/* In a virtual system (virtual.h), that system's time. */
INTERNAL Nanos clock_now(void);

/* The machine's time, wherever the thread runs. */
INTERNAL Nanos clock_real(void);

/* clock_now at a fraction of its cost, and up to a few milliseconds behind. */
INTERNAL Nanos clock_coarse(void);
INTERNAL Nanos clock_real_coarse(void);

/* The processor time that the calling thread has used. */
INTERNAL Nanos clock_thread_time(void);

/*
 * The end of a short pause that only lets other threads catch up. In a virtual system they do so in
 * no time, and the pause ends now.
 */
INTERNAL Nanos clock_after_pause(Nanos pause);

/* In the machine's time. A signal may end the sleep early. */
INTERNAL void clock_sleep(Nanos duration);

/* Negative means zero and anything past 292 years means NEVER. The caller refuses NaN. */
INTERNAL Nanos nanos_from_seconds(double seconds);

static inline double nanos_to_seconds(Nanos nanos) { return (double)nanos / 1e9; }
static inline Nanos nanos_min(Nanos a, Nanos b) { return a < b ? a : b; }
static inline Nanos nanos_max(Nanos a, Nanos b) { return a > b ? a : b; }

static inline Nanos nanos_add(Nanos instant, Nanos duration) {
  return instant > NEVER - duration ? NEVER : instant + duration;
}

static inline Nanos clock_after(Nanos duration) {
  return duration == NEVER ? NEVER : nanos_add(clock_now(), duration);
}

static inline int clock_passed(Nanos deadline) {
  return deadline != NEVER && clock_now() >= deadline;
}

#endif
