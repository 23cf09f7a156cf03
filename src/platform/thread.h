/* Starting threads, and what the system knows about them. */
#ifndef PLATFORM_THREAD_H
#define PLATFORM_THREAD_H

#include "platform/clock.h"
#include "platform/compiler.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__EMSCRIPTEN__) && !defined(__EMSCRIPTEN_PTHREADS__)
#define SYSTEM_HAS_THREADS false
#else
#define SYSTEM_HAS_THREADS true
#endif

/* On the web a stack is taken from the heap, all at once. */
#ifdef __EMSCRIPTEN__
#define DEFAULT_STACK ((size_t)1 << 20)
#else
#define DEFAULT_STACK ((size_t)8 << 20)
#endif

typedef struct {
  uintptr_t handle;
  struct ThreadRecord *record; /* on Windows, what another thread needs to interrupt this thread */
  int id;                      /* on Linux, its number in /proc */
} Thread;

/*
 * False if the system refuses. From its first instruction the thread blocks the signals that are
 * sent to a whole process, so that those go to the host's own threads. `body` returns NULL.
 */
INTERNAL bool thread_start(size_t stack_size, void *(*body)(void *), void *argument);

/* For a thread that thread_start made: a child that it forks will unblock those signals again. */
INTERNAL void thread_mark_as_ours(void);

/* For a thread that thread_start made. */
INTERNAL Thread thread_self(void);

/* Each thread that thread_start made needs one of these two calls. */
INTERNAL void thread_join(Thread thread);
INTERNAL void thread_detach(Thread thread);

/* A pointer for each thread, at first NULL. */
INTERNAL void *thread_pointer(void);

#ifndef _WIN32
/* The same for a signal handler. */
INTERNAL void *thread_pointer_in_handler(void);
#endif

/*
 * For process.c: the pointer can be set only between these two calls. A second opening does
 * nothing.
 */
INTERNAL void thread_pointer_open(void);
INTERNAL void thread_pointer_close(void);

/* False if the system has no room for the pointer. Setting it a second time cannot fail. */
INTERNAL bool thread_set_pointer(void *pointer);

/* Names the calling thread for debuggers, where the system has names. */
INTERNAL void thread_set_name(const char *name);

/* Asks that the calling thread's timed sleeps are not rounded up to save power. */
INTERNAL void thread_sharpen_timers(void);

/*
 * Whether the thread waits for a processor, and has had none since the call that last set
 * `processor_time`. The thread must not exit during the call. Only Linux tells.
 */
INTERNAL bool thread_is_starved(Thread thread, Nanos *processor_time);

/* Lets another thread have the processor. */
INTERNAL void thread_yield(void);

/* Tells the processor that the thread is in a busy wait. */
INTERNAL void thread_relax(void);

/* The processors this thread may run on. */
INTERNAL int processors_allowed(void);

/* The same, or fewer if a cgroup quota allows less. Reads files. */
INTERNAL int processors_available(void);

#endif
