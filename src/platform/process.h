/* What the library does to the process as a whole. */
#ifndef PLATFORM_PROCESS_H
#define PLATFORM_PROCESS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "platform/compiler.h"

/* ---- Shared library ---- */

/*
 * Keeps a library's code mapped for the rest of the process, whoever unloads the library. The
 * library has just been loaded from `path`, and was given `handle`.
 */
INTERNAL void shared_library_keep(const char *path, void *handle);

/* What identifies the library or the program that has the code at that address. */
INTERNAL void *shared_library_of(const void *address);

/* shared_library_keep for the library that holds this code, if there is such a library. */
INTERNAL void shared_library_keep_own(void);

/* ---- Process ---- */

/*
 * The library tells a forked child from its parent, whose threads and held locks did not come
 * along. It also undoes its changes to the process, so that its code can be unloaded.
 */

/* Rises in the child of each fork. Written only there, while the child has one thread. */
INTERNAL uint32_t process_generation;

/* Makes the child of each later fork call `reset` first. At most one function can be given. */
INTERNAL void process_on_fork(void (*reset)(void));

/* Makes `exit` call the function while the other threads still run. Call this at most once. */
INTERNAL void process_at_exit(void (*function)(void));

/*
 * A spin lock for a static variable, which a forked child can take even if the parent held it. It
 * is 0, or 1 + the process_generation of its holder.
 */
typedef atomic_uint ProcessLock;
INTERNAL void process_lock(ProcessLock *lock);
static inline void process_unlock(ProcessLock *lock) { *lock = 0; }

/* For process_enter. Only the first call does anything. */
INTERNAL void process_prepare(void);

/*
 * Each host state, and each group of pools, lies between these calls. The last to leave removes the
 * signal handlers and the thread key. If that is not safe, it keeps the library's code loaded.
 */
INTERNAL void process_enter(void);
INTERNAL void process_leave(void);

/* False only if nothing in the process can throw a C++ exception. */
INTERNAL bool process_may_throw(void);

#endif
