/* Tasks that are C functions. Their values are one object, which owns the host's argument. */
#ifndef RUNTIME_NATIVE_H
#define RUNTIME_NATIVE_H

#include "scheduler/steps.h"

/* `release` is called exactly once, even if this returns NULL for want of memory. */
INTERNAL Task *native_new(Pool *pool, int (*function)(void *), void *argument,
                          void (*release)(void *), const TaskOptions *options, unsigned flags);

/* For whoever has claimed the task. */
INTERNAL Outcome native_run(const Task *task);

#endif
