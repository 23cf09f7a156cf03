/* Not with WaitOnAddress, which would make every host link another system library. */
#include "platform/choice.h"

#include "platform/futex.h"

#include "platform/windows/system.h"

#define BUCKETS 127

/* Words share buckets, so a wake is a broadcast, and the others see an early return. */
typedef struct {
  SRWLOCK lock;
  CONDITION_VARIABLE changed;
} Bucket;

static Bucket *lock_bucket(const atomic_uint *word) {
  static Bucket buckets[BUCKETS];
  Bucket *bucket = &buckets[(uintptr_t)word / sizeof *word % BUCKETS];
  AcquireSRWLockExclusive(&bucket->lock);
  return bucket;
}

void futex_wait(atomic_uint *word, unsigned expected, Nanos deadline) {
  DWORD longest = milliseconds_of(deadline == NEVER ? NEVER : deadline - clock_real());
  Bucket *bucket = lock_bucket(word);
  if (atomic_load(word) == expected)
    SleepConditionVariableSRW(&bucket->changed, &bucket->lock, longest, 0);
  ReleaseSRWLockExclusive(&bucket->lock);
}

void futex_wake(atomic_uint *word) {
  Bucket *bucket = lock_bucket(word);
  ReleaseSRWLockExclusive(&bucket->lock);
  WakeAllConditionVariable(&bucket->changed);
}
