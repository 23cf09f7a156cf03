#include "core/wait.h"

#include "core/worker.h"

typedef struct {
  Link link;
  Parker *parker;
} Waiter;

Parker *wait_parker(Parker *spare) {
  Worker *worker = worker_current();
  return worker ? &worker->parker : spare;
}

void wait_park(Parker *parker, Wait wait) {
  Worker *worker = wait.untimed ? worker_current() : NULL;
  if (worker) worker->untimed_waits++;
  parker_park(parker, wait.until);
  if (worker) worker->untimed_waits++;
}

void waiters_wait(Link *waiters, Mutex *mutex, Wait wait) {
  if (wait.until == 0) return;
  Parker spare = {0};
  Waiter waiter = {.parker = wait_parker(&spare)};
  list_append(waiters, &waiter.link);
#if ASSERTS
  LockRank rank = mutex->rank;
#else
  LockRank rank = LOCK_LEAF;
#endif
  mutex_unlock(mutex);
  wait_park(waiter.parker, wait);
  mutex_lock(mutex, rank);
  if (waiter.link.next) list_remove(&waiter.link);
}

void waiters_wake_one(Link *waiters) {
  Waiter *waiter = (Waiter *)list_pop(waiters);
  if (waiter) parker_unpark(waiter->parker);
}

void waiters_wake_all(Link *waiters) {
  while (!list_is_empty(waiters)) waiters_wake_one(waiters);
}
