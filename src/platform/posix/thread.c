/* Threads on POSIX systems: their clocks, their sleep, their processors and their lives. */
#include "platform/choice.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "platform/assertion.h"
#include "platform/clock.h"
#include "platform/posix/system.h"
#include "platform/sync.h"
#include "platform/thread.h"

/* ---- Clock ---- */

static Nanos read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return nanos_of_timespec(now);
}

#ifdef __APPLE__
/* Here CLOCK_MONOTONIC goes on while the machine sleeps. */
Nanos clock_real(void) { return read_clock(CLOCK_UPTIME_RAW); }
#else
Nanos clock_real(void) { return read_clock(CLOCK_MONOTONIC); }
#endif

#if PLATFORM_LINUX
Nanos clock_real_coarse(void) { return read_clock(CLOCK_MONOTONIC_COARSE); }
#else
Nanos clock_real_coarse(void) { return clock_real(); }
#endif

#ifdef __EMSCRIPTEN__
Nanos clock_thread_time(void) { return clock_real(); } /* the web has no such clock */
#else
Nanos clock_thread_time(void) { return read_clock(CLOCK_THREAD_CPUTIME_ID); }
#endif

bool clock_split_time(time_t seconds, bool is_utc, struct tm *date) {
  return (is_utc ? gmtime_r : localtime_r)(&seconds, date) != NULL;
}

void clock_sleep(Nanos duration) {
  struct timespec length = timespec_of(nanos_max(duration, 0));
  nanosleep(&length, NULL);
}

/* ---- Futex ---- */

#if PLATFORM_LINUX

#include <sys/syscall.h>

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

#define BUCKETS 127

/* Words share buckets, so a wake is a broadcast, and sleepers on other words return early. */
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

/* ---- Processors ---- */

static int processors_online(void) {
  long count = sysconf(_SC_NPROCESSORS_ONLN);
  return SYSTEM_HAS_THREADS && count > 1 ? (int)count : 1;
}

#if PLATFORM_LINUX

int processors_allowed(void) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return processors_online();
  return CPU_COUNT(&allowed);
}

/* The file's leading numbers; zero for "max", and for a file that is not there. */
static void read_group_file(const char *root, const char *group, const char *name,
                            long numbers[2]) {
  char text[PATH_MAX];
  numbers[0] = numbers[1] = 0;
  if (snprintf(text, sizeof text, "%s%s/%s", root, group, name) >= (int)sizeof text) return;
  FILE *file = fopen(text, "re");
  if (!file) return;
  char *rest = fgets(text, sizeof text, file);
  for (int i = 0; rest && i < 2; i++) numbers[i] = strtol(rest, &rest, 10);
  fclose(file);
}

static long quota_of(const char *group, int version) {
  long quota[2];
  if (version == 2) {
    read_group_file("/sys/fs/cgroup", group, "cpu.max", quota);
  } else {
    long period[2];
    read_group_file("/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", quota);
    read_group_file("/sys/fs/cgroup/cpu", group, "cpu.cfs_period_us", period);
    quota[1] = period[0];
  }
  return quota[0] > 0 && quota[1] > 0 ? (quota[0] + quota[1] - 1) / quota[1] : LONG_MAX;
}

/* `line` is "id:controllers:/group". The quota of every enclosing group applies too. */
static int limit_by_group(char *line, int count) {
  int version = strncmp(line, "0::", 3) == 0 ? 2 : 1;
  char *group = strchr(line, '/');
  if (!group || (version == 1 && !strstr(line, ":cpu,") && !strstr(line, "cpu:"))) return count;
  for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
    *end = '\0';
    long quota = quota_of(group, version);
    if (quota < count) count = (int)quota;
  }
  return count;
}

int processors_available(void) {
  int count = processors_allowed();
  FILE *groups = fopen("/proc/self/cgroup", "re");
  if (!groups) return count;
  char line[PATH_MAX];
  while (fgets(line, sizeof line, groups)) count = limit_by_group(line, count);
  fclose(groups);
  return count;
}

#else

int processors_allowed(void) { return processors_online(); }
int processors_available(void) { return processors_online(); }

#endif

/* ---- Thread ---- */

_Static_assert(sizeof(pthread_t) <= sizeof(uintptr_t), "a Thread holds a pthread_t");

static THREAD_LOCAL bool is_ours;

/* All but those that a thread's own action causes, and the profilers' SIGPROF. */
static sigset_t process_signals(void) {
  static const int OWN[] = {SIGABRT, SIGBUS, SIGFPE,  SIGILL,  SIGPIPE, SIGPROF,
                            SIGSEGV, SIGSYS, SIGTRAP, SIGTTIN, SIGTTOU, SIGXFSZ};
  sigset_t set;
  sigfillset(&set);
  for (size_t i = 0; i < sizeof OWN / sizeof *OWN; i++) sigdelset(&set, OWN[i]);
  return set;
}

bool thread_start(size_t stack_size, void *(*body)(void *), void *argument) {
  pthread_attr_t attributes;
  pthread_t thread;
  ASSERT_SLOW_CALL();
  if (pthread_attr_init(&attributes) != 0) return false;
  int error = pthread_attr_setstacksize(&attributes, stack_size);
  sigset_t blocked = process_signals(), before;
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  if (!error) error = pthread_create(&thread, &attributes, body, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&attributes);
  return error == 0;
}

void thread_detach(Thread thread) { pthread_detach((pthread_t)thread.handle); }

void thread_join(Thread thread) {
  ASSERT_UNLOCKED();
  pthread_join((pthread_t)thread.handle, NULL);
}

static THREAD_LOCAL void *own_pointer;

/*
 * A copy for signal handlers, in which a first use of a THREAD_LOCAL could allocate. Both atomic.
 */
static _Atomic(pthread_key_t) pointer_key;
static atomic_bool has_key;

void thread_pointer_open(void) {
  pthread_key_t key;
  if (has_key || pthread_key_create(&key, NULL) != 0) return;
  pointer_key = key;
  has_key = true;
}

void thread_pointer_close(void) {
  if (atomic_exchange(&has_key, false)) pthread_key_delete(pointer_key);
}

void *thread_pointer(void) { return own_pointer; }

void *thread_pointer_in_handler(void) { return has_key ? pthread_getspecific(pointer_key) : NULL; }

bool thread_set_pointer(void *pointer) {
  own_pointer = pointer;
  return has_key && pthread_setspecific(pointer_key, pointer) == 0;
}

void thread_mark_as_ours(void) { is_ours = true; }

void thread_enter_child(void) {
  sigset_t blocked = process_signals();
  if (is_ours) pthread_sigmask(SIG_UNBLOCK, &blocked, NULL);
}

void thread_yield(void) { sched_yield(); }

void thread_relax(void) {
#if defined(__GNUC__) && (defined(__x86_64__) || defined(__i386__))
  __builtin_ia32_pause();
#elif defined(__GNUC__) && defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

#if PLATFORM_LINUX

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define LONGEST_THREAD_NAME 15

Thread thread_self(void) {
  return (Thread){.handle = (uintptr_t)pthread_self(), .id = (int)syscall(SYS_gettid)};
}

/* The line is "ID (NAME) STATE ...", and the name may hold any character. */
static bool is_runnable(Thread thread) {
  char text[64];
  snprintf(text, sizeof text, "/proc/self/task/%d/stat", thread.id);
  int descriptor = open(text, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  ssize_t length = read(descriptor, text, sizeof text - 1);
  close(descriptor);
  text[length > 0 ? length : 0] = '\0';
  const char *rest = strrchr(text, ')');
  return rest && strncmp(rest, ") R", 3) == 0;
}

bool thread_is_starved(Thread thread, Nanos *processor_time) {
  clockid_t clock;
  struct timespec used;
  ASSERT_SLOW_CALL();
  if (pthread_getcpuclockid((pthread_t)thread.handle, &clock) != 0 ||
      clock_gettime(clock, &used) != 0)
    return false;
  Nanos before = *processor_time;
  *processor_time = nanos_of_timespec(used);
  return *processor_time == before && is_runnable(thread);
}

/* A long name loses its middle, since the number at its end tells workers apart. */
void thread_set_name(const char *name) {
  char shown[LONGEST_THREAD_NAME + 1];
  const char *suffix = strrchr(name, '-');
  if (strlen(name) <= LONGEST_THREAD_NAME || !suffix || strlen(suffix) > LONGEST_THREAD_NAME)
    suffix = "";
  if (snprintf(shown, sizeof shown, "%.*s%s", LONGEST_THREAD_NAME - (int)strlen(suffix), name,
               suffix) > 0)
    prctl(PR_SET_NAME, shown);
}

void thread_sharpen_timers(void) { prctl(PR_SET_TIMERSLACK, 1UL); }

#else

#ifdef __FreeBSD__
#include <pthread_np.h>
#endif

Thread thread_self(void) { return (Thread){.handle = (uintptr_t)pthread_self()}; }

bool thread_is_starved(Thread thread, Nanos *processor_time) {
  return (void)thread, (void)processor_time, false;
}

void thread_set_name(const char *name) {
#if defined(__APPLE__)
  pthread_setname_np(name);
#elif defined(__FreeBSD__)
  pthread_set_name_np(pthread_self(), name);
#else
  (void)name;
#endif
}

void thread_sharpen_timers(void) {}

#endif
