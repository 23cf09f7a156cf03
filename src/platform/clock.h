/* Time: the machine's, or a simulation's. */
#ifndef PLATFORM_CLOCK_H
#define PLATFORM_CLOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include "platform/compiler.h"

/* ---- Virtual systems ---- */

/*
 * A thread may run in a virtual system, which then stands in for the clock and for sleeping. The
 * threads of one virtual system run one at a time. driver/simulation.h makes such systems.
 */

typedef struct VirtualSystem VirtualSystem;

/* Only the thread whose turn it is touches these. */
struct VirtualSystem {
  int64_t now; /* nanoseconds */
  uint32_t id; /* not 0 */
  /* As futex_wait. With a deadline that has passed, every thread that can run goes first. */
  void (*sleep)(VirtualSystem *system, const atomic_uint *word, int64_t deadline);
  /* False if no thread of the system sleeps on that word. */
  bool (*wake)(VirtualSystem *system, const atomic_uint *word);
  /* Lets another thread run. NULL unless threads may lose their turn while they hold a lock. */
  void (*yield_to_holder)(VirtualSystem *system);
};

/* Atomic: how many threads are in a virtual system. While none is, no thread-local is read. */
INTERNAL atomic_int virtual_threads;

INTERNAL VirtualSystem *virtual_of_thread(void);

/* The calling thread's system, or NULL. */
static inline VirtualSystem *virtual_current(void) {
  return atomic_load_explicit(&virtual_threads, memory_order_relaxed) ? virtual_of_thread() : NULL;
}

/* 0 in the real system. */
static inline uint32_t virtual_id(void) {
  const VirtualSystem *system = virtual_current();
  return system ? system->id : 0;
}

/* Moves the calling thread to that system, or with NULL to the real one. Returns where it was. */
INTERNAL VirtualSystem *virtual_enter(VirtualSystem *system);

/* ---- Clocks ---- */

typedef int64_t Nanos;

#define MICROSECOND ((Nanos)1000)
#define MILLISECOND ((Nanos)1000000)
#define SECOND ((Nanos)1000000000)
/* As a duration, no limit; as an instant, one that never comes. Sums saturate at it. */
#define NEVER INT64_MAX

/* Monotonic time, less the machine's sleep; in a virtual system, that system's time. Any thread. */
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

/* Whether all threads get the same buffer from `gmtime` and `localtime`. */
#ifdef _WIN32
#define GMTIME_IS_SHARED false
#else
#define GMTIME_IS_SHARED true
#endif

/* `gmtime` or `localtime`, for any thread. False if the date is out of range. */
INTERNAL bool clock_split_time(time_t seconds, bool is_utc, struct tm *date);

/* Negative means zero and anything past 292 years means NEVER. The caller refuses NaN. */
static inline Nanos nanos_from_seconds(double seconds) {
  double nanos = seconds * 1e9;
  if (!(nanos > 0)) return 0;
  if (nanos >= (double)NEVER) return NEVER;
  return nanos < 1 ? 1 : (Nanos)(nanos + 0.5);
}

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
