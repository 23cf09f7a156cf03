#include "platform/process.h"

#include "platform/child.h"
#include "platform/signals.h"
#include "platform/stream.h"
#include "platform/sync.h"
#include "platform/thread.h"
#include <errno.h>

static ProcessLock users_lock;
static size_t user_count; /* guarded by users_lock */

void process_lock(ProcessLock *lock) {
  unsigned held = 1 + process_generation;
  for (unsigned attempt = 0; atomic_exchange(lock, held) == held; attempt++) spin_backoff(attempt);
}

#ifdef EXECUTORS_NO_COMMANDS
int child_start(Child *child, const char *command, ChildPipe pipe, FILE **stream,
                bool host_may_reap) {
  return (void)child, (void)command, (void)pipe, (void)stream, (void)host_may_reap, ENOSYS;
}

/* No child ever starts, so nothing calls these three. */
bool child_wait(Child *child, Nanos longest) { return (void)child, (void)longest, true; }
void child_abandon(Child *child) { (void)child; }
void child_tree_end(Child *children, Nanos patience) { (void)children, (void)patience; }
#endif

void process_enter(void) {
  process_prepare();
  stream_note_opening();
  process_lock(&users_lock);
  user_count++;
  thread_pointer_open();
  process_unlock(&users_lock);
}

void process_leave(void) {
  process_lock(&users_lock);
  bool is_last = --user_count == 0;
  /* In a forked child the parent's users never leave. */
  bool must_stay = is_last ? !signals_restore() : process_generation > 0;
  if (is_last) thread_pointer_close();
  process_unlock(&users_lock);
  if (must_stay) shared_library_keep_own();
}

#if defined(__GNUC__) && defined(__ELF__)
/* NOLINTNEXTLINE(bugprone-reserved-identifier): the C++ runtime's name */
extern void __gxx_personality_v0(void) __attribute__((weak, visibility("default")));

bool process_may_throw(void) { return __gxx_personality_v0 != NULL; }
#else
bool process_may_throw(void) { return true; }
#endif
