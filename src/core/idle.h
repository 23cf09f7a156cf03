/* What a worker does between tasks: look, spin, sleep, time out, leave. The worker itself calls. */
#ifndef CORE_IDLE_H
#define CORE_IDLE_H

#include "core/worker.h"

/* With the pool's lock held: a claimed task; or NULL, and the worker is idle or leaving. */
Future *idle_look_for_task(Worker *worker);

/*
 * A claimed task, or NULL when the worker is leaving or one of its suspended tasks needs it.
 * `has_looked` says that idle_look_for_task has just left it idle.
 */
Future *idle_wait_for_task(Worker *worker, bool has_looked);

#endif
