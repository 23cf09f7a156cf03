#include "platform/choice.h"

#include "platform/process.h"

#include "platform/posix/descriptors.h"
#include "platform/posix/fork.h"
#include "platform/posix/process_list.h"
#include "platform/virtual.h"

#include <pthread.h>

INTERNAL_VARIABLE uint32_t process_generation;
static _Atomic(void (*)(void)) reset_in_child;

void process_on_fork(void (*reset)(void)) { reset_in_child = reset; }

static void enter_forked_child(void) {
  process_generation++;
  futex_reset();
  thread_enter_child();
  child_forget_parent();
  virtual_enter(NULL);
  void (*reset)(void) = reset_in_child;
  if (reset) reset();
}

static void prepare_process(void) {
  pthread_atfork(NULL, NULL, enter_forked_child);
  descriptors_note_inherited(process_child_holds_pipe);
}

void process_prepare(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, prepare_process);
}
