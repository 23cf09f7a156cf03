/* Starting threads, and what the system knows about them. */
#ifndef PLATFORM_THREAD_H
#define PLATFORM_THREAD_H

#include <pthread.h>
#include <stddef.h>

/*
 * Returns 0 or an errno value. From its first instruction the thread blocks the signals that are
 * sent to a whole process, so that those go to the host's own threads.
 */
int thread_start(pthread_t *thread, size_t stack_size, void *(*body)(void *), void *argument);

/* For a thread that thread_start made: a child that it forks will unblock those signals again. */
void thread_mark_as_ours(void);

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
