/* Forks and shared libraries on POSIX systems. */
#include "platform/choice.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "platform/clock.h"
#include "platform/posix/stream.h"
#include "platform/posix/system.h"
#include "platform/process.h"

/* ---- Shared library ---- */

/* The reference that this takes is never given back. */
void shared_library_keep(const char *path, void *handle) {
  (void)handle;
  dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
}

void *shared_library_of(const void *address) {
  Dl_info found;
  return dladdr(address, &found) ? found.dli_fbase : NULL;
}

void shared_library_keep_own(void) {
  static const char INSIDE = 0;
  Dl_info found;
  if (dladdr(&INSIDE, &found) && found.dli_fname) shared_library_keep(found.dli_fname, NULL);
}

/* ---- Process ---- */

INTERNAL_VARIABLE uint32_t process_generation;
static _Atomic(void (*)(void)) reset_in_child;

void process_at_exit(void (*function)(void)) { atexit(function); }
void process_on_fork(void (*reset)(void)) { reset_in_child = reset; }

static void enter_forked_child(void) {
  process_generation++;
  futex_reset();
  thread_enter_child();
#ifndef EXECUTORS_NO_COMMANDS
  child_forget_parent();
#endif
  virtual_enter(NULL);
  void (*reset)(void) = reset_in_child;
  if (reset) reset();
}

static void prepare_process(void) {
  pthread_atfork(NULL, NULL, enter_forked_child);
#ifndef EXECUTORS_NO_COMMANDS
  descriptors_note_inherited(process_child_holds_pipe);
#endif
}

void process_prepare(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, prepare_process);
}
