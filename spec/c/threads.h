/* Threads of a test's own, and its time limit, on every system. */
#ifndef SPEC_THREADS_H
#define SPEC_THREADS_H

#include "platform/thread.h"

#include <stdatomic.h>

typedef struct {
  void *(*body)(void *);
  void *argument;
  Thread self; /* set once `has_started` is */
  atomic_bool has_started;
} TestThread;

/* Aborts if the system refuses. `thread` must last until it has been joined. */
void test_thread_start(TestThread *thread, void *(*body)(void *), void *argument);
void test_thread_join(TestThread *thread);

/* Ends the process with a failure after that long, unless it is called again first. */
void test_limit_time(unsigned seconds);

#endif
