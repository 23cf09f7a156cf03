/* Making a task, and what a task does as a type of future. Any thread. */
#ifndef SCHEDULER_NEW_TASK_H
#define SCHEDULER_NEW_TASK_H

#include "scheduler/task.h"

/* Without `options` the task has no extras. NULL when out of memory. */
INTERNAL Task *task_new(Pool *pool, const Draft *values, const TaskOptions *options,
                        unsigned flags);

#endif
