#include "platform/process.h"

#include "platform/child.h"
#include "platform/descriptors.h"
#include "platform/futex.h"
#include "platform/process_list.h"
#include "platform/thread.h"
#include "platform/virtual.h"

#include <pthread.h>

uint32_t process_generation;
static _Atomic(void (*)(void)) reset_in_child;

void process_on_fork(void (*reset)(void)) { reset_in_child = reset; }

static void enter_child(void) {
  process_generation++;
  futex_reset();
  thread_enter_child();
  child_forget_parent();
  virtual_enter(NULL);
  void (*reset)(void) = reset_in_child;
  if (reset) reset();
}

static void prepare(void) {
  pthread_atfork(NULL, NULL, enter_child);
  descriptors_note_inherited(process_child_holds_pipe);
}

void process_prepare(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, prepare);
}
