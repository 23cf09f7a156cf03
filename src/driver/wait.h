/*
 * One sleep of a thread that waits for something. The caller loops:
 *
 *   try; look for interrupts and at the deadline; wait_begin; try again, and enlist; sleep;
 * wait_end
 *
 * So nothing is registered anywhere when the caller gives up, or raises a Lua error.
 */
#ifndef DRIVER_WAIT_H
#define DRIVER_WAIT_H

#include "base/monitor.h"
#include "scheduler/submit.h"

/* It must not move between wait_begin and wait_end. */
typedef struct Wait {
  Nanos until;
  bool untimed; /* only another thread can end the caller's loop */
  bool is_idle; /* no task of a manual pool can end it, so the thread runs none meanwhile */
  Pool *pool;   /* retained: the manual pool that it is waiting for, or NULL */
  Waiter waiter;
  Sleeper own_sleeper; /* a worker uses its own instead, which interrupts signal too */
  Future *future;      /* that it listens to, or NULL; the caller keeps it alive */
  SleepingListener listener;
} Wait;

INTERNAL void wait_begin(Wait *wait, Nanos until, bool untimed);
INTERNAL void wait_end(Wait *wait);

/*
 * One try at something. If it fails and `wait` is not NULL, it has enlisted the wait. It calls no
 * Lua.
 */
typedef bool (*Attempt)(void *argument, Wait *wait);

static inline Waiter *wait_waiter(Wait *wait) { return wait ? &wait->waiter : NULL; }

/* Tries of that kind. */

typedef enum {
  FUTURE_PENDING,
  FUTURE_DONE,
  FUTURE_NEEDS_WORKER, /* every worker of its pool is waiting */
  FUTURE_IN_CIRCLE     /* it is waiting for the caller's own task */
} FutureWait;

INTERNAL FutureWait wait_for_future(Future *future, Wait *wait);
INTERNAL Verdict wait_for_room(Pool *pool, Task *task, Wait *wait);
INTERNAL bool wait_for_termination(void *pool, Wait *wait);

/* The two ends of a worker's sleep, which the end of a script looks at. `worker` may be NULL. */
INTERNAL void wait_note_sleep(Worker *worker, bool untimed);
INTERNAL void wait_note_waking(Worker *worker, bool untimed);

/* Sleeps on the sleeper, which must be the calling thread's, and does nothing else meanwhile. */
INTERNAL void wait_park(Sleeper *sleeper, Nanos until, bool untimed);

#endif
