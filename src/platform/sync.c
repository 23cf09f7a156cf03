#include "platform/sync.h"

#include "platform/clock.h"
#include "platform/thread.h"

/* This is longer than a wake-up takes, so that two threads which have both slept can meet again. */
#define SPIN_LIMIT (50 * MICROSECOND)
#define ROUNDS_PER_YIELD 64
#define LOCK_SPINS 40
#define LOCK_YIELDS 100

enum { PARKER_EMPTY, PARKER_SIGNALLED, PARKER_PARKED };

/* False unless a lock's holder may be a thread of the same virtual system, waiting for its turn. */
static bool yield_to_virtual_holder(void) {
  VirtualSystem *system = virtual_current();
  if (!system || !system->yield_to_holder) return false;
  system->yield_to_holder(system);
  return true;
}

void mutex_lock_contended(Mutex *mutex) {
  while (yield_to_virtual_holder()) {
    unsigned expected = MUTEX_FREE;
    if (atomic_compare_exchange_strong(&mutex->word, &expected, MUTEX_HELD)) return;
  }
  for (int i = 0; i < LOCK_SPINS; i++) {
    unsigned expected = MUTEX_FREE;
    thread_relax();
    if (atomic_load_explicit(&mutex->word, memory_order_relaxed) == MUTEX_FREE &&
        atomic_compare_exchange_strong(&mutex->word, &expected, MUTEX_HELD))
      return;
  }
  while (atomic_exchange(&mutex->word, MUTEX_CONTENDED) != MUTEX_FREE)
    futex_wait(&mutex->word, MUTEX_CONTENDED, NEVER);
}

void parker_sleep(Parker *parker, Nanos deadline) {
  unsigned expected = PARKER_EMPTY;
  VirtualSystem *system = virtual_current();
  ASSERT_UNLOCKED();
  stress_point();
  if (!atomic_compare_exchange_strong(&parker->word, &expected, PARKER_PARKED)) return;
  if (system)
    system->sleep(system, &parker->word, deadline);
  else
    futex_wait(&parker->word, PARKER_PARKED, deadline);
}

void parker_clear(Parker *parker) { atomic_exchange(&parker->word, PARKER_EMPTY); }

bool parker_signal(Parker *parker) {
  stress_point();
  return atomic_exchange(&parker->word, PARKER_SIGNALLED) == PARKER_PARKED;
}

void parker_wake(Parker *parker) {
  VirtualSystem *system = virtual_current();
  ASSERT_SLOW_CALL();
  if (!system || !system->wake(system, &parker->word)) futex_wake(&parker->word);
}

bool parker_is_signalled(const Parker *parker) { return parker->word == PARKER_SIGNALLED; }

/* Yields now and then, in case the thread we wait for needs this very core. */
bool spin_again(Spin *spin) {
  if (++spin->rounds % ROUNDS_PER_YIELD != 0) {
    thread_relax();
    return true;
  }
  Nanos now = clock_real();
  if (spin->end == 0) spin->end = now + SPIN_LIMIT;
  if (now >= spin->end) return false;
  thread_yield();
  return true;
}

/* Ends in real sleeps, because a yield never gives way to a holder of lower priority. */
void spin_backoff(unsigned attempt) {
  if (yield_to_virtual_holder()) return;
  if (attempt < LOCK_SPINS) {
    thread_relax();
  } else if (attempt < LOCK_SPINS + LOCK_YIELDS) {
    thread_yield();
  } else {
    clock_sleep(50 * MICROSECOND);
  }
}
