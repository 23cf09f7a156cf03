#include "platform/choice.h"

#include "platform/thread.h"
#include "platform/thread_local.h"

#include "platform/lock_order.h"

#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

Thread thread_self(void) { return (Thread){pthread_self()}; }
void thread_detach(Thread thread) { pthread_detach(thread.handle); }

void thread_join(Thread thread) {
  ASSERT_UNLOCKED();
  pthread_join(thread.handle, NULL);
}

static pthread_key_t pointer_key; /* immutable once `has_key` is set */
static atomic_bool has_key;

static void create_key(void) { has_key = pthread_key_create(&pointer_key, NULL) == 0; }

void *thread_pointer(void) { return has_key ? pthread_getspecific(pointer_key) : NULL; }

bool thread_set_pointer(void *pointer) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, create_key);
  return has_key && pthread_setspecific(pointer_key, pointer) == 0;
}

void thread_mark_as_ours(void) { is_ours = true; }

void thread_enter_child(void) {
  sigset_t blocked = process_signals();
  if (is_ours) pthread_sigmask(SIG_UNBLOCK, &blocked, NULL);
}

static int processors_online(void) {
  long count = sysconf(_SC_NPROCESSORS_ONLN);
  return count > 1 ? (int)count : 1;
}

#if PLATFORM_LINUX

#include <sched.h>
#include <sys/prctl.h>

#define NAME_LIMIT 15

/* A long name loses its middle, since the number at its end tells workers apart. */
void thread_set_name(const char *name) {
  char shown[NAME_LIMIT + 1];
  const char *suffix = strrchr(name, '-');
  if (strlen(name) <= NAME_LIMIT || !suffix || strlen(suffix) > NAME_LIMIT) suffix = "";
  if (snprintf(shown, sizeof shown, "%.*s%s", NAME_LIMIT - (int)strlen(suffix), name, suffix) > 0)
    prctl(PR_SET_NAME, shown);
}

void thread_sharpen_timers(void) { prctl(PR_SET_TIMERSLACK, 1UL); }

int processors_allowed(void) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return processors_online();
  return CPU_COUNT(&allowed);
}

/* The file's leading numbers; zero for "max", and for a file that is not there. */
static void read_numbers(const char *root, const char *group, const char *name, long numbers[2]) {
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
    read_numbers("/sys/fs/cgroup", group, "cpu.max", quota);
  } else {
    long period[2];
    read_numbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", quota);
    read_numbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_period_us", period);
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

void thread_set_name(const char *name) { (void)name; }
void thread_sharpen_timers(void) {}
int processors_allowed(void) { return processors_online(); }
int processors_available(void) { return processors_online(); }

#endif
