#include "platform/choice.h"

#include "platform/futex.h"

#if PLATFORM_LINUX

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

void futex_wait(atomic_uint *word, unsigned expected, Nanos deadline) {
  struct timespec until = clock_timespec(deadline);
  syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected, deadline == NEVER ? NULL : &until,
          NULL, FUTEX_BITSET_MATCH_ANY);
}

void futex_wake(atomic_uint *word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1); }

void futex_reset(void) {}

#else

#include <pthread.h>

#define BUCKETS 127

/* Words share buckets, so a wake is a broadcast, and the others see an early return. */
typedef struct {
  pthread_mutex_t lock;
  pthread_cond_t changed;
} Bucket;

static Bucket buckets[BUCKETS];
static pthread_once_t buckets_made = PTHREAD_ONCE_INIT;

void futex_reset(void) {
  pthread_condattr_t monotonic;
  pthread_condattr_init(&monotonic);
  pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
  for (int i = 0; i < BUCKETS; i++) {
    pthread_mutex_init(&buckets[i].lock, NULL);
    pthread_cond_init(&buckets[i].changed, &monotonic);
  }
  pthread_condattr_destroy(&monotonic);
}

static Bucket *lock_bucket(const atomic_uint *word) {
  pthread_once(&buckets_made, futex_reset);
  Bucket *bucket = &buckets[(uintptr_t)word / sizeof *word % BUCKETS];
  pthread_mutex_lock(&bucket->lock);
  return bucket;
}

void futex_wait(atomic_uint *word, unsigned expected, Nanos deadline) {
  Bucket *bucket = lock_bucket(word);
  if (atomic_load(word) == expected) {
    struct timespec until = clock_timespec(deadline);
    if (deadline == NEVER)
      pthread_cond_wait(&bucket->changed, &bucket->lock);
    else
      pthread_cond_timedwait(&bucket->changed, &bucket->lock, &until);
  }
  pthread_mutex_unlock(&bucket->lock);
}

void futex_wake(atomic_uint *word) {
  Bucket *bucket = lock_bucket(word);
  pthread_mutex_unlock(&bucket->lock);
  pthread_cond_broadcast(&bucket->changed);
}

#endif
