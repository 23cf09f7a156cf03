/* What the files of this folder share. */
#ifndef PLATFORM_POSIX_SYSTEM_H
#define PLATFORM_POSIX_SYSTEM_H

#include <time.h>

#include "platform/clock.h"
#include "platform/compiler.h"

/* ---- Timespec ---- */

/* At most 68 years, which every time_t can hold. */
static inline struct timespec timespec_of(Nanos nanos) {
  return (struct timespec){.tv_sec = (time_t)nanos_min(nanos / SECOND, INT32_MAX),
                           .tv_nsec = (long)(nanos % SECOND)};
}

static inline Nanos nanos_of_timespec(struct timespec time) {
  return (Nanos)time.tv_sec * SECOND + time.tv_nsec;
}

/* ---- Fork ---- */

/* For the child of a fork, which may have inherited locks that nobody will release. */

INTERNAL void futex_reset(void);
INTERNAL void thread_enter_child(void);

/* ---- Children ---- */

#ifndef EXECUTORS_NO_COMMANDS

/* For the child of a fork. */
INTERNAL void child_forget_parent(void);

/* Whether a child has that pipe, given by its inode, as stdin or stdout. Only Linux tells. */
INTERNAL bool process_child_holds_pipe(uint64_t pipe);

#endif

#endif
