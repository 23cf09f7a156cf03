#include "threads.h"

#include <stdio.h>
#include <stdlib.h>

#define TEST_STACK ((size_t)8 << 20)

static void *enter(void *argument) {
  TestThread *thread = argument;
  thread->self = thread_self();
  thread->has_started = true;
  return thread->body(thread->argument);
}

void test_thread_start(TestThread *thread, void *(*body)(void *), void *argument) {
  *thread = (TestThread){.body = body, .argument = argument};
  if (!thread_start(TEST_STACK, enter, thread)) abort();
}

void test_thread_join(TestThread *thread) {
  while (!thread->has_started) thread_yield();
  thread_join(thread->self);
}

#ifdef _WIN32

#include <windows.h>

static void CALLBACK time_out(void *unused, BOOLEAN has_fired) {
  (void)unused, (void)has_fired;
  fputs("timed out\n", stderr);
  TerminateProcess(GetCurrentProcess(), 1);
}

void test_limit_time(unsigned seconds) {
  static HANDLE timer;
  if (timer) DeleteTimerQueueTimer(NULL, timer, NULL);
  CreateTimerQueueTimer(&timer, NULL, time_out, NULL, seconds * 1000, 0, 0);
}

#else

#include <unistd.h>

void test_limit_time(unsigned seconds) { alarm(seconds); }

#endif
