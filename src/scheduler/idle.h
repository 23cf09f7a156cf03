/*
 * Private to the scheduler.
 * What a worker does when it has no task: take one, spin, sleep, time out or leave.
 */
#ifndef SCHEDULER_IDLE_H
#define SCHEDULER_IDLE_H

#include "scheduler/state.h"
#include "scheduler/step.h"

/* For the worker itself, with the pool's lock held. */
INTERNAL Step idle_look(WorkerRecord *record);

/* With the pool's lock held: the worker no longer counts in the pool's size. */
INTERNAL void idle_leave(WorkerRecord *record);

#endif
