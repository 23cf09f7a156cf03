/*
 * Private to the scheduler.
 * The set of a pool's workers: adding and removing them, their modes, and waking them. All of it
 * needs the pool's lock.
 */
#ifndef SCHEDULER_WORKERS_H
#define SCHEDULER_WORKERS_H

#include "scheduler/state.h"

INTERNAL void workers_init(Workers *workers);

/*
 * Adds a worker, which the driver starts after the unlock. It is STARTING, or with `only_tidies`
 * LEAVING. NULL when out of memory.
 */
INTERNAL WorkerRecord *workers_add(Scheduler *self, bool only_tidies);

/* For a worker that is LEAVING or TIDYING. The driver has it until worker_exit (steps.h). */
INTERNAL void workers_remove(WorkerRecord *record);

INTERNAL void workers_set_mode(WorkerRecord *record, WorkerMode mode);

/* Ends the worker's spin or sleep, whatever it is waiting for. */
INTERNAL void workers_call(WorkerRecord *record);

/* Makes a worker that is parked or spinning look for work. */
INTERNAL void workers_rouse(WorkerRecord *record);

/* Makes every idle worker that could leave consider whether to. */
INTERNAL void workers_rouse_all(Scheduler *self);

static inline WorkerRecord *idle_worker_at(Link *link) {
  return CONTAINER_OF(link, WorkerRecord, idle_link);
}

/* For assertions: whether the counts are those of the lists. */
INTERNAL bool workers_counts_agree(const Scheduler *self);

/* With no lock held, for a worker that has been removed. */
INTERNAL void worker_record_free(WorkerRecord *record);

INTERNAL void metrics_merge(Metrics *into, const Metrics *from);

#endif
