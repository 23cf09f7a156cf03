/*
 * Notices that every worker of a pool is blocked, with no timeout, on something that only a worker
 * of that pool could bring about. The last worker to block is refused. circles.h finds the rest.
 */
#ifndef SCHEDULER_DEADLOCK_H
#define SCHEDULER_DEADLOCK_H

#include "scheduler/task.h"

/*
 * For a worker whose active task is about to wait. Any verdict but STALL_DEADLOCK needs the other
 * call.
 */
INTERNAL StallVerdict deadlock_begin_wait(Worker *worker, Future *awaited);
INTERNAL void deadlock_end_wait(Worker *worker);

#endif
