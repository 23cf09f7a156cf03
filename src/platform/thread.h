/* Starting threads, and what the system knows about them. */
#ifndef PLATFORM_THREAD_H
#define PLATFORM_THREAD_H

#include <pthread.h>
#include <stddef.h>

/* Returns 0 or an errno value. The thread inherits its creator's signal mask. */
int thread_start(pthread_t *thread, size_t stack_size, void *(*body)(void *), void *argument);

/* Names the calling thread for debuggers, where the system has names. */
void thread_set_name(const char *name);

/* Asks that the calling thread's timed sleeps are not rounded up to save power. */
void thread_sharpen_timers(void);

/* The processors this thread may run on. */
int processors_allowed(void);

/* The same, or fewer if a cgroup quota allows less. Reads files. */
int processors_available(void);

#endif
