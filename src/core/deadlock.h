/*
 * Notices that every worker of a pool waits, with no timeout, for something that only a worker of
 * that pool could bring about. The last one to block is refused. The worker itself calls these.
 */
#ifndef CORE_DEADLOCK_H
#define CORE_DEADLOCK_H

#include "core/worker.h"

/*
 * False if the wait could never end. That cannot be told while a leaving worker has yet to finish
 * its last future; the wait is then cut short, so that the caller asks again.
 */
bool deadlock_begin_wait(Worker *worker, Future *awaited, Wait *wait);
void deadlock_end_wait(Worker *worker);

/* With the pool's lock held. NULL stands for room in the pool's queue. */
bool deadlock_begin_wait_locked(Worker *worker, const Future *awaited, Wait *wait);

/* With the pool's lock held: whether the queue would have no free worker left without this one. */
bool deadlock_needs(const Worker *idler);

/* With the pool's lock held, after a worker has left: makes those that wait ask again. */
void deadlock_review(Pool *pool);

#endif
