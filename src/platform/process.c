#include "platform/process.h"

#include "platform/child.h"
#include "platform/descriptors.h"
#include "platform/futex.h"
#include "platform/process_list.h"
#include "platform/thread.h"

#include <pthread.h>

uint32_t process_generation;

static void enter_child(void) {
  process_generation++;
  futex_reset();
  thread_enter_child();
  child_forget_parent();
}

static void prepare(void) {
  pthread_atfork(NULL, NULL, enter_child);
  descriptors_note_inherited(process_child_holds_pipe);
}

void process_prepare(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, prepare);
}
