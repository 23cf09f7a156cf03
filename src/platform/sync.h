/* What threads block on. */
#ifndef PLATFORM_SYNC_H
#define PLATFORM_SYNC_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "platform/assertion.h"
#include "platform/clock.h"

/* ---- Futex ---- */

/*
 * The one blocking call under every lock and wait. It sleeps if the word still holds `expected`,
 * and may return early for no reason.
 */
INTERNAL void futex_wait(atomic_uint *word, unsigned expected, Nanos deadline);

/* Wakes a sleeper. Uses only the address, so the word may already have been freed. */
INTERNAL void futex_wake(atomic_uint *word);

/* ---- Mutexes and parkers ---- */

/*
 * Locks, parking and spinning. A zeroed Mutex or Parker is ready, and neither needs destroying.
 * Releasing either touches its memory only once, so the thread let through may free it at once.
 */

/*
 * Marks a place where threads can overtake one another. The stress test delays a thread here, and
 * the explorer switches to another thread.
 */
#ifdef EXECUTORS_STRESS
INTERNAL void stress_point(void);
#else
static inline void stress_point(void) {}
#endif

typedef struct {
  atomic_uint word;
#if ASSERTS
  LockRank rank;                /* guarded by the mutex */
  _Atomic(const void *) holder; /* its lock_order_thread, or NULL */
#endif
} Mutex;

enum { MUTEX_FREE, MUTEX_HELD, MUTEX_CONTENDED };

INTERNAL void mutex_lock_contended(Mutex *mutex);

static inline void mutex_lock(Mutex *mutex, LockRank rank) {
  unsigned expected = MUTEX_FREE;
  stress_point();
  lock_order_enter(rank);
  if (!atomic_compare_exchange_strong(&mutex->word, &expected, MUTEX_HELD))
    mutex_lock_contended(mutex);
#if ASSERTS
  mutex->rank = rank;
  atomic_store_explicit(&mutex->holder, lock_order_thread(), memory_order_relaxed);
#endif
}

#if ASSERTS
#define ASSERT_HELD(mutex)                                                                         \
  ASSERT(atomic_load_explicit(&(mutex)->holder, memory_order_relaxed) == lock_order_thread())
#else
#define ASSERT_HELD(mutex) ((void)(mutex))
#endif

static inline void mutex_unlock(Mutex *mutex) {
  ASSERT_HELD(mutex);
#if ASSERTS
  lock_order_leave(mutex->rank);
  atomic_store_explicit(&mutex->holder, NULL, memory_order_relaxed);
#endif
  if (atomic_exchange(&mutex->word, MUTEX_FREE) == MUTEX_CONTENDED) futex_wake(&mutex->word);
  stress_point();
}

/* Lets one thread sleep until another signals it. A signal that comes first is not lost. */
typedef struct {
  atomic_uint word;
} Parker;

/* For the owner. Returns on a signal, at the deadline, or for no reason. Keeps the signal. */
INTERNAL void parker_sleep(Parker *parker, Nanos deadline);

/* For the owner, before it looks at what it was waiting for: uses the signal up. */
INTERNAL void parker_clear(Parker *parker);

static inline void parker_park(Parker *parker, Nanos deadline) {
  parker_sleep(parker, deadline);
  parker_clear(parker);
}

/* Makes no system call. If it returns true, the owner is asleep, and parker_wake must follow. */
INTERNAL bool parker_signal(Parker *parker);

/* Uses only the parker's address, so the parker may have been freed since parker_signal. */
INTERNAL void parker_wake(Parker *parker);

INTERNAL bool parker_is_signalled(const Parker *parker);

/* A short, bounded busy wait: `for (Spin spin = {0}; !ready() && spin_again(&spin);) {}`. */
typedef struct {
  unsigned rounds;
  Nanos end;
} Spin;

INTERNAL bool spin_again(Spin *spin);

/* One step of waiting for a lock that is held for a few instructions only. */
INTERNAL void spin_backoff(unsigned attempt);

#endif
