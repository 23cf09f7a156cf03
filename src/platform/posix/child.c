#include "platform/choice.h"

#include "platform/child.h"

#include "platform/memory.h"
#include "platform/posix/descriptors.h"
#include "platform/posix/fork.h"
#include "platform/stream_system.h"
#include "platform/sync.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define FIRST_NAP (50 * MICROSECOND)
#define LONGEST_NAP (20 * MILLISECOND)

#ifdef __APPLE__

#include <crt_externs.h>

#define HOST_ENVIRONMENT (*_NSGetEnviron())
/* macOS refuses to close a descriptor that is not open. It can close all but the chosen instead. */
#define CLOSING_FLAG POSIX_SPAWN_CLOEXEC_DEFAULT

static void pass_or_close(int descriptor, bool is_kept, void *actions) {
  if (is_kept && fcntl(descriptor, F_GETFD) >= 0)
    posix_spawn_file_actions_addinherit_np(actions, descriptor);
}

#else

extern char **environ; /* NOLINT(readability-redundant-declaration): only glibc declares it */

#define HOST_ENVIRONMENT environ
#define CLOSING_FLAG 0

static void pass_or_close(int descriptor, bool is_kept, void *actions) {
  if (!is_kept) posix_spawn_file_actions_addclose(actions, descriptor);
}

#endif

#if PLATFORM_LINUX

#include <sys/syscall.h>

static int open_pipe(int ends[2]) { return pipe2(ends, O_CLOEXEC) == 0 ? 0 : errno; }
static void lock_descriptors(void) {}
static void unlock_descriptors(void) {}
void child_forget_parent(void) {}

/* Kernels before 5.3 refuse the call. */
static int open_exit_descriptor(int pid) {
#ifdef SYS_pidfd_open
  return (int)syscall(SYS_pidfd_open, pid, 0);
#else
  return (void)pid, -1;
#endif
}

#else

/* Held over system calls: no child may start while a new pipe is still inheritable. */
static Mutex descriptors_lock;

static void lock_descriptors(void) { mutex_lock(&descriptors_lock, LOCK_LEAF); }
static void unlock_descriptors(void) { mutex_unlock(&descriptors_lock); }
void child_forget_parent(void) { descriptors_lock = (Mutex){0}; }

static int open_pipe(int ends[2]) {
  lock_descriptors();
  int error = pipe(ends) == 0 ? 0 : errno;
  for (int i = 0; i < 2 && !error; i++) fcntl(ends[i], F_SETFD, FD_CLOEXEC);
  unlock_descriptors();
  return error;
}

static int open_exit_descriptor(int pid) { return (void)pid, -1; }

#endif

/* The host's environment and the marker, in a block that the caller frees; or NULL. */
static char **mark_environment(Child *child) {
  static atomic_ulong last_number;
  char **host = HOST_ENVIRONMENT;
  size_t count = 0;
  while (host && host[count]) count++;
  char **marked = memory_alloc((count + 2) * sizeof *marked);
  if (!marked) return NULL;
  snprintf(child->marker, sizeof child->marker, "EXECUTORS_COMMAND_%ld_%lu=", (long)getpid(),
           ++last_number);
  for (size_t i = 0; i < count; i++) marked[i] = host[i];
  marked[count] = child->marker;
  marked[count + 1] = NULL;
  return marked;
}

/* sigfillset would leave out the signals that glibc reserves, and ignores in a new child. */
static void reset_signals(posix_spawnattr_t *attributes) {
  sigset_t none, all;
  sigemptyset(&none);
  memset(&all, 0xff, sizeof all);
  sigdelset(&all, SIGKILL);
  sigdelset(&all, SIGSTOP);
  posix_spawnattr_setsigmask(attributes, &none);
  posix_spawnattr_setsigdefault(attributes, &all);
  posix_spawnattr_setflags(attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | CLOSING_FLAG);
}

static int spawn_shell(Child *child, const char *command, posix_spawn_file_actions_t *actions) {
  posix_spawnattr_t attributes;
  int error = posix_spawnattr_init(&attributes);
  if (error) return error;
  reset_signals(&attributes);
  char *words[] = {"sh", "-c", (char *)command, NULL};
  char **environment = mark_environment(child);
  pid_t pid = 0;
  lock_descriptors();
  descriptors_each(pass_or_close, actions);
  error =
      environment ? posix_spawn(&pid, "/bin/sh", actions, &attributes, words, environment) : ENOMEM;
  unlock_descriptors();
  child->pid = pid;
  memory_free(environment);
  posix_spawnattr_destroy(&attributes);
  return error;
}

/* Unless `descriptor` is -1, the child gets it as its descriptor `target`. */
static int spawn(Child *child, const char *command, int descriptor, int target) {
  posix_spawn_file_actions_t actions;
  int error = posix_spawn_file_actions_init(&actions);
  if (error) return error;
  for (int standard = 0; standard <= STDERR_FILENO; standard++)
    pass_or_close(standard, true, &actions);
  if (descriptor >= 0) error = posix_spawn_file_actions_adddup2(&actions, descriptor, target);
  if (!error) error = spawn_shell(child, command, &actions);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

/* A pipe's ends are numbered like the standard descriptors: 0 is read and 1 is written. */
static int spawn_with_pipe(Child *child, const char *command, int childs_end, FILE **stream) {
  int ends[2];
  int error = open_pipe(ends);
  if (error) return error;
  int ours = ends[!childs_end];
  FILE *opened = stream_open(ours, childs_end == STDOUT_FILENO ? FOR_READING : FOR_WRITING);
  error = opened ? spawn(child, command, ends[childs_end], childs_end) : errno;
  close(ends[childs_end]);
  if (!error)
    *stream = opened;
  else if (opened)
    fclose(opened);
  else
    close(ours);
  return error;
}

int child_start(Child *child, const char *command, ChildPipe pipe, FILE **stream) {
  *child = (Child){.started = clock_real(), .exit_descriptor = -1};
  if (pipe == NO_PIPE) return spawn(child, command, -1, -1);
  return spawn_with_pipe(child, command, pipe == PIPE_TO_CHILD ? STDIN_FILENO : STDOUT_FILENO,
                         stream);
}

void child_abandon(Child *child) {
  if (child->exit_descriptor >= 0) close(child->exit_descriptor);
  child->exit_descriptor = -1;
}

static bool reap(Child *child) {
  int status = 0;
  pid_t reaped = waitpid(child->pid, &status, WNOHANG);
  if (reaped == 0) return false;
  child->has_ended = true;
  child->error = reaped < 0 ? errno : 0;
  child->was_signalled = WIFSIGNALED(status);
  child->code = child->was_signalled ? WTERMSIG(status) : WEXITSTATUS(status);
  child_abandon(child);
  return true;
}

bool child_wait(Child *child, Nanos longest) {
  if (child->has_ended || reap(child)) return true;
  if (longest == 0) return false;
  if (child->exit_descriptor < 0) child->exit_descriptor = open_exit_descriptor(child->pid);
  if (child->exit_descriptor >= 0) {
    descriptor_wait(child->exit_descriptor, FOR_READING, longest);
  } else {
    child->nap = nanos_min(child->nap + child->nap / 2 + FIRST_NAP, LONGEST_NAP);
    clock_sleep(nanos_min(child->nap, longest));
  }
  return reap(child);
}
