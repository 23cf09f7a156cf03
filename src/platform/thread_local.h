/* Variables that each thread has its own copy of. */
#ifndef PLATFORM_THREAD_LOCAL_H
#define PLATFORM_THREAD_LOCAL_H

/* Not for a signal handler, since a thread's first use of such a variable may allocate. */
#define THREAD_LOCAL _Thread_local

#endif
