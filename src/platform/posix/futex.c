#include "platform/choice.h"

#include "platform/futex.h"

#include "platform/posix/fork.h"
#include "platform/posix/timespec.h"

#if PLATFORM_LINUX

#include <sys/syscall.h>
#include <unistd.h>

/* From linux/futex.h, which musl's users may lack. */
enum { PRIVATE_WAKE = 128 | 1, PRIVATE_WAIT_UNTIL = 128 | 9, ANY_WAKER = -1 };

/* The call's own time format, which on a 32-bit system is not libc's when time_t has 64 bits. */
#if defined(SYS_futex) && !defined(__x86_64__)
#define FUTEX_CALL SYS_futex
typedef long KernelTime;
#elif defined(SYS_futex)
#define FUTEX_CALL SYS_futex
typedef int64_t KernelTime;
#else
#define FUTEX_CALL SYS_futex_time64
typedef int64_t KernelTime;
#endif

void futex_wait(atomic_uint *word, unsigned expected, Nanos deadline) {
  struct timespec instant = timespec_of(deadline);
  KernelTime until[2] = {(KernelTime)instant.tv_sec, instant.tv_nsec};
  syscall(FUTEX_CALL, word, PRIVATE_WAIT_UNTIL, expected, deadline == NEVER ? NULL : until, NULL,
          ANY_WAKER);
}

void futex_wake(atomic_uint *word) { syscall(FUTEX_CALL, word, PRIVATE_WAKE, 1); }

void futex_reset(void) {}

#elif defined(__EMSCRIPTEN_PTHREADS__)

#include <emscripten/threading.h>
#include <math.h>

void futex_wait(atomic_uint *word, unsigned expected, Nanos deadline) {
  double milliseconds = (double)nanos_max(deadline - clock_real(), 0) / MILLISECOND;
  emscripten_futex_wait((void *)word, expected, deadline == NEVER ? INFINITY : milliseconds);
}

void futex_wake(atomic_uint *word) { emscripten_futex_wake((void *)word, 1); }
void futex_reset(void) {}

#elif defined(__EMSCRIPTEN__)

/* With one thread, only time can end a sleep. */
void futex_wait(atomic_uint *word, unsigned expected, Nanos deadline) {
  if (*word == expected) clock_sleep(nanos_min(deadline - clock_real(), SECOND));
}

void futex_wake(atomic_uint *word) { (void)word; }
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

#ifdef __APPLE__

static void choose_clock(pthread_condattr_t *attributes) { (void)attributes; }

static void wait_in_bucket(Bucket *bucket, Nanos deadline) {
  struct timespec length = timespec_of(nanos_max(deadline - clock_real(), 0));
  pthread_cond_timedwait_relative_np(&bucket->changed, &bucket->lock, &length);
}

#else

static void choose_clock(pthread_condattr_t *attributes) {
  pthread_condattr_setclock(attributes, CLOCK_MONOTONIC);
}

static void wait_in_bucket(Bucket *bucket, Nanos deadline) {
  struct timespec until = timespec_of(deadline);
  pthread_cond_timedwait(&bucket->changed, &bucket->lock, &until);
}

#endif

void futex_reset(void) {
  pthread_condattr_t monotonic;
  pthread_condattr_init(&monotonic);
  choose_clock(&monotonic);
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
    if (deadline == NEVER)
      pthread_cond_wait(&bucket->changed, &bucket->lock);
    else
      wait_in_bucket(bucket, deadline);
  }
  pthread_mutex_unlock(&bucket->lock);
}

void futex_wake(atomic_uint *word) {
  Bucket *bucket = lock_bucket(word);
  pthread_mutex_unlock(&bucket->lock);
  pthread_cond_broadcast(&bucket->changed);
}

#endif
