/* What a driver knows of the code that it runs. runtime/runner.h is the runner for Lua. */
#ifndef DRIVER_RUNNER_H
#define DRIVER_RUNNER_H

#include "driver/wait.h"
#include "scheduler/steps.h"

typedef enum {
  PROGRESS_ENDED,
  PROGRESS_SUSPENDED, /* in a work-stealing pool, as Run.suspension says; the worker is free */
  PROGRESS_BLOCKED    /* in a manual pool: it keeps its worker, but gives the thread back */
} ProgressKind;

/* How far a run has come. It fits two registers, so an Outcome's fields stand here one by one. */
typedef struct {
  uint8_t kind; /* a ProgressKind */
  bool again;
  Status status;
  union {
    Message *result;
    size_t capacity; /* see worker_suspend */
    Wait *wait;      /* enlisted; the driver ends it before the run goes on */
  };
} Progress;

static inline Progress progress_ended(Outcome outcome) {
  return (Progress){PROGRESS_ENDED, outcome.again, outcome.status, .result = outcome.result};
}

/*
 * In the order of a worker's life. All are called with no lock held, and all but the last as the
 * worker.
 */
typedef struct Runner {
  void (*attach)(Worker *worker);
  void (*open)(Worker *worker); /* unless the worker only tidies */
  Progress (*run)(Run *run);    /* starts it, or goes on with it */
  void (*close)(Worker *worker);
  void (*tidy)(Worker *worker); /* runs the pool's `terminated` hook */
  void (*detach)(Worker *worker);
  void (*discard)(Pool *pool); /* once it has terminated, on any thread */
} Runner;

#endif
