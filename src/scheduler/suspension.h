/*
 * Private to the scheduler.
 * The suspended runs of a worker that has a deque. Only that worker calls these, with no lock held.
 */
#ifndef SCHEDULER_SUSPENSION_H
#define SCHEDULER_SUSPENSION_H

#include "scheduler/state.h"

/* Until what Run.suspension says. False if the run is ready again at once. */
INTERNAL bool suspension_begin(WorkerRecord *record, RunRecord *run);

/* The run that became ready last, now executing again; or NULL. It looks at the timeouts first. */
INTERNAL RunRecord *suspension_take_ready(WorkerRecord *record);

/* The oldest run that has not been examined (circles.h) since it was suspended, or NULL. */
INTERNAL RunRecord *suspension_next_unexamined(WorkerRecord *record);
INTERNAL void suspension_publish_unexamined(WorkerRecord *record);
INTERNAL void suspension_mark_examined(RunRecord *run);
INTERNAL void suspension_mark_all_unexamined(WorkerRecord *record);

/* When a suspended run next needs the worker, unless something wakes the run sooner. */
static inline Nanos suspension_next_due(const WorkerRecord *record) {
  return nanos_min(timers_due(&record->suspensions.timeouts), record->suspensions.examine_at);
}

#endif
