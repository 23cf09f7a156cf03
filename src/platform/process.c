#include "platform/process.h"

#include "platform/futex.h"

#include <pthread.h>

uint32_t process_generation;

static void enter_child(void) {
  process_generation++;
  futex_reset();
}

static void watch(void) { pthread_atfork(NULL, NULL, enter_child); }

void process_watch_forks(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch);
}
