/* WebAssembly has no signals, child programs, forks or shared libraries. */
#include "platform/process.h"
#include "platform/child.h"
#include "platform/signals.h"

#include <errno.h>

INTERNAL_VARIABLE uint32_t process_generation;

void process_on_fork(void (*reset)(void)) { (void)reset; }
void process_prepare(void) {}

void shared_library_keep(const char *path, void *handle) { (void)path, (void)handle; }
void shared_library_keep_own(void) {}

bool signals_choose(int number) { return number == SIGNAL_DEFAULT || number == SIGNAL_NONE; }
bool signals_enabled(void) { return false; }
void signals_accept(SignalReaction reaction) { (void)reaction; }
void signals_send(Thread thread) { (void)thread; }
bool signals_restore(void) { return true; }
bool signals_count_ctrl_c(void) { return false; }
unsigned signals_ctrl_c_count(void) { return 0; }
Nanos signals_ctrl_c_time(void) { return 0; }

int child_start(Child *child, const char *command, ChildPipe pipe, FILE **stream) {
  return (void)child, (void)command, (void)pipe, (void)stream, ENOSYS;
}

/* No child ever starts, so nothing calls these three. */
bool child_wait(Child *child, Nanos longest) { return (void)child, (void)longest, true; }
void child_abandon(Child *child) { (void)child; }
void child_tree_end(Child *children, Nanos patience) { (void)children, (void)patience; }
