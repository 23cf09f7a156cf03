/* What the scheduler tells a worker to do next. */
#ifndef SCHEDULER_STEP_H
#define SCHEDULER_STEP_H

#include "scheduler/task.h"

typedef enum {
  STEP_ASK,   /* call worker_next */
  STEP_RUN,   /* start `run`, or go on with it; then call worker_finish or worker_suspend */
  STEP_SPIN,  /* spin briefly, until worker_sees_work; then call worker_next */
  STEP_SLEEP, /* sleep on the worker's sleeper, at most until `until`; then call worker_next */
  STEP_LEAVE  /* close the worker's states, and call worker_retire */
} StepKind;

typedef struct {
  StepKind kind;
  bool untimed; /* the sleep's end brings no work by itself: only another thread can */
  union {
    Run *run;
    Nanos until;
  };
} Step;

static inline Step step_run(Run *run) {
  return (Step){.kind = run ? STEP_RUN : STEP_ASK, .run = run};
}

static inline Step step_sleep(Nanos until, bool untimed) {
  return (Step){.kind = STEP_SLEEP, .untimed = untimed, .until = until};
}

#endif
