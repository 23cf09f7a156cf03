/* Starting threads, and what the system knows about them. */
#ifndef PLATFORM_THREAD_H
#define PLATFORM_THREAD_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct {
  pthread_t handle;
} Thread;

/*
 * False if the system refuses. From its first instruction the thread blocks the signals that are
 * sent to a whole process, so that those go to the host's own threads. `body` returns NULL.
 */
bool thread_start(size_t stack_size, void *(*body)(void *), void *argument);

/* For a thread that thread_start made: a child that it forks will unblock those signals again. */
void thread_mark_as_ours(void);

Thread thread_self(void);

/* Each thread that thread_start made needs one of these two calls. */
void thread_join(Thread thread);
void thread_detach(Thread thread);

/* One pointer for each thread, at first NULL. Unlike a THREAD_LOCAL, a signal handler may read it.
 */
void *thread_pointer(void);

/* False if the system has no room for the pointer. Setting it a second time cannot fail. */
bool thread_set_pointer(void *pointer);

/* For the child of a fork. */
void thread_enter_child(void);

/* Names the calling thread for debuggers, where the system has names. */
void thread_set_name(const char *name);

/* Asks that the calling thread's timed sleeps are not rounded up to save power. */
void thread_sharpen_timers(void);

/* The processors this thread may run on. */
int processors_allowed(void);

/* The same, or fewer if a cgroup quota allows less. Reads files. */
int processors_available(void);

#endif
