/*
 * One run of a task or of a hook in a Lua state, and the worker states they run in. Only the
 * worker's own thread touches these, but its signal handler reads the volatile fields.
 */
#ifndef RUNTIME_JOB_H
#define RUNTIME_JOB_H

#include "core/stealing.h"
#include "runtime/allocator.h"
#include "runtime/blueprint.h"

typedef struct Job Job;
typedef struct Crew Crew;

typedef struct {
  lua_State *L;
  Context *context;
  const Blueprint *blueprint;
  Crew *crew;       /* NULL in a state that only runs the `terminated` hook */
  const char *name; /* of the thread */
  unsigned reloads; /* the pool's count when it was made */
  uint64_t tasks_run;
  size_t jobs;     /* tasks that have started in it and not finished */
  bool is_retired; /* it takes no more tasks, and closes when the last has finished */
  bool is_initialised;
  /* Registry references; a hook's is 0 if there is none. */
  int hooks[HOOK_COUNT], handler, body, coroutine_body, coroutines;
  Job *spare_jobs;
  int spare_count;
  uintptr_t outermost_reset; /* where on the C stack a coroutine is being closed, or 0 */
  StateMemory memory;
} State;

/* What the runtime keeps for a worker. */
struct Crew {
  Worker *worker;
  Job *volatile job;
  State *state; /* where new tasks go; NULL until one is needed */
  /* Why the last state could not be made. */
  Status failure;
  Message *failure_result;
  Nanos failed_at;
};

typedef enum { PHASE_HOOK, PHASE_CROSSING, PHASE_RUNNING } Phase;

struct Job {
  Suspension suspension;
  Context *context;
  State *state; /* NULL when the submitter runs the task */
  Future *task; /* NULL for a hook */
  Job *outer, *next_spare;
  lua_State *coroutine;        /* its own, if it may be suspended */
  lua_State *volatile running; /* the coroutine that an interrupt must reach */
  PinnedClosure function;      /* the task's own, while the job's stack holds it */
  Nanos deadline;              /* of its time limit, or 0 */
  Nanos grace_end;
  unsigned strikes;   /* how often the interrupt has been raised */
  size_t last_strike; /* the context's count after the last of those */
  Status stopped_by;
  bool has_yielded_to_stop, wants_suspension;
  bool has_handle; /* the state has been given one for the task */
  Phase phase;
  int lua_status;
  Blob *traceback;
  int belongings; /* a registry reference, or 0: see internal.belongings */
  int checks;     /* likewise: see checks.h */
  Outcome outcome;
};

static inline bool job_is_periodic(const Job *job) {
  return job->state && job->task && future_options(job->task)->period &&
         job->state->crew->worker->pool->config.order == ORDER_DELAY;
}

#endif
