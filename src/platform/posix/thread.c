#include "platform/choice.h"

#include "platform/thread.h"

#include "platform/lock_order.h"
#include "platform/posix/fork.h"
#include "platform/posix/timespec.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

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

/* A copy for signal handlers, in which a first use of a THREAD_LOCAL could allocate. Both atomic.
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
#include <unistd.h>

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
