/* The Lua side of a run. */
#ifndef WORKER_JOB_H
#define WORKER_JOB_H

#include "driver/execute.h"
#include "values/transfer.h"
#include "worker/allocator.h"
#include "worker/blueprint.h"

/* ---- Job ---- */

/*
 * One run of a task or of a hook in a Lua state, and the worker states they run in. Only the
 * worker's own thread touches these, but its signal handler reads the volatile fields.
 */

typedef struct Job Job;
typedef struct WorkerRuntime WorkerRuntime;

/* A hook in the sense of Lua's debug interface, as the user's code set it. */
typedef struct {
  lua_Hook function; /* NULL for none */
  int mask, count;
  int remaining; /* instructions until its next count event */
} DebugHook;

/* See interrupt.h. */
typedef struct {
  bool (*on_count)(lua_State *L, Job *job); /* true if it has made L yield */
  bool polls;                               /* no signal comes, so a count hook is always set */
  volatile bool is_changing;                /* a hook is being set; the signal handler keeps off */
  DebugHook c_hook;                         /* the hook written in C that was last displaced */
  lua_State *in_lua_hook;                   /* the coroutine whose Lua hook function is running */
  int lua_hooks; /* a registry reference, or 0: weakly, a coroutine -> its hook written in Lua */
} DebugHooks;

/* The hook that a job found on its coroutine. */
typedef struct {
  lua_State *coroutine;
  DebugHook hook;
  int lua_hook; /* once the job has called debug.sethook: a registry reference to the old entry */
} SavedHook;

/* See libraries.h. */
typedef struct {
  bool are_on, is_continued;
  char *text; /* the pieces so far, or NULL */
  size_t length;
} Warnings;

/* The standard functions that stand-ins call; see the end of this file. */
typedef enum {
  STOCK_UNUSED,
  STOCK_LOAD,
  STOCK_REQUIRE,
  STOCK_SETLOCALE,
  STOCK_CLOSE,
  STOCK_IO_OPEN,
  STOCK_IO_OUTPUT,
  STOCK_IO_READ,
  STOCK_IO_LINES,
  STOCK_IO_WRITE,
  STOCK_IO_FLUSH,
  STOCK_FILE_READ,
  STOCK_FILE_LINES,
  STOCK_FILE_WRITE,
  STOCK_FILE_FLUSH,
  STOCK_FILE_SETVBUF,
  STOCK_COUNT
} Stock;

/* See runner.h. */
typedef struct {
  size_t floor;        /* the bytes in use when the state last had no task */
  size_t next_measure; /* in bytes in use */
  size_t capacity;
} Crowding;

typedef struct State {
  lua_State *L;
  Context *context;
  const Blueprint *blueprint;
  WorkerRuntime *runtime;
  const char *name; /* of the thread */
  unsigned reloads; /* the pool's count when it was made */
  uint64_t tasks_run;
  size_t jobs;     /* tasks that have started in it and not finished */
  bool is_retired; /* it takes no more tasks, and closes when the last has finished */
  bool is_initialised;
  bool shares_thread; /* its pool is manual or simulated: the host waits while a task computes */
  /* Registry references; a hook's is 0 if there is none. */
  int hooks[HOOK_COUNT], handler, body, coroutine_body, coroutines;
  const struct HookReport *unrelayed; /* the error that `onError` is handling; see hooks_relay */
  Job *spare_jobs;
  int spare_count;
  uintptr_t outermost_reset; /* where on the C stack a coroutine is being closed, or 0 */
  DebugHooks debug;
  Warnings warnings;
  lua_CFunction stock[STOCK_COUNT];
  Link commands;                 /* see commands.h */
  void (*on_delivery)(Job *job); /* ends the job's commands; NULL until the state has started one */
  int written_files; /* a registry reference: the weak set of files that may need a flush */
  int kept_captures; /* a registry reference, or 0: see chunk.c */
  Crowding crowding;
  size_t spare_room;   /* see retire_full_state */
  Nanos handovers_owe; /* the worker hands nothing over until then, to make up for wasted time */
  StateMemory memory;
} State;

/* See ctrl_c.h. */
typedef struct {
  bool is_watched;
  unsigned raised_in_waits;
  unsigned handled;               /* the count when the script was last seen to go on */
  lua_CFunction standard_execute; /* see commands.h; NULL until it is needed */
} CtrlC;

/* This layer's part of any Lua state, be it a worker's or a host's. */
typedef struct {
  Transfer transfer;
  State *state;      /* NULL in a host's state */
  Job *volatile job; /* what runs now, or NULL; read by a signal handler */
  CtrlC ctrl_c;
  lua_State *pulling; /* the coroutine in which imap is calling its iterator, or NULL */
  bool pull_may_wait; /* if not, that coroutine's waits yield instead of sleeping */
  bool is_rejecting;  /* a rejection is being resolved, which Library.abandon_calls may end */
  Map harmless_calls; /* see checks.c */
} Execution;

static inline Execution *execution_of(const Context *context) { return (Execution *)context; }

/* The task or hook that the state is running, or NULL. */
static inline Job *job_in(const Context *context) { return execution_of(context)->job; }

/* Of a worker's Lua state or one of its coroutines. A host may have wrapped the allocator. */
static inline State *state_of(lua_State *L) {
  void *memory;
  if (lua_getallocf(L, &memory) == state_memory_resize) return CONTAINER_OF(memory, State, memory);
  return execution_of(context_find(L))->state;
}

/* What the runner keeps for a worker. */
struct WorkerRuntime {
  Worker *worker;
  Job *volatile job;
  int stateless_runs; /* C tasks that are running on it with no Lua state, and so with no Job */
  Catcher catcher;
  State *state; /* where new tasks go; NULL until one is needed */
  /* Why the last state could not be made. */
  Status failure;
  Message *failure_result;
  Nanos failed_at;
  unsigned states_made;
};

/* An error of a job that is not the job's outcome; see failure.h. */
typedef struct HiddenError {
  struct HiddenError *next;
  Status status;
  FailureRole role;
  Message *result; /* boxed, or NULL */
} HiddenError;

typedef enum { PHASE_HOOK, PHASE_CROSSING, PHASE_RUNNING } Phase;

struct Job {
  Context *context;
  State *state;     /* NULL for a guest (native.h), and for a C task with no state */
  Task *task;       /* NULL for a hook */
  Run *run;         /* NULL for a hook, and when the submitter runs the task */
  Future *promised; /* if the job only describes the error with which that future is to fail */
  Job *outer, *next_spare;
  lua_State *coroutine;        /* its own, if it may be suspended */
  lua_State *volatile running; /* the coroutine that an interrupt must reach */
  lua_State *yieldable;        /* the coroutine whose yield reaches the pool, or NULL */
  Account *outer_account;      /* what the thread was charging to before job_enter */
  Arriving arriving;
  bool is_timed;
  unsigned ctrl_c_count; /* at its start, if it runs on the interpreter's own time */
  Nanos grace_end;
  unsigned deliveries;  /* how often the interrupt has been raised */
  size_t last_delivery; /* the context's count after the last of those */
  Status stopped_by;
  bool has_had_effect; /* it has taken an item, a permit or an error; see job_note_effect */
  Nanos last_effect;

  int late_steps, steps_granted; /* instructions that it has run, and may run, before a delivery */
  bool has_yielded_to_stop;
  bool is_paused;               /* its coroutine has yielded in order to wait */
  volatile bool has_been_armed; /* a hook has been set to deliver its interrupt */
  Phase phase;
  int call_status;
  Blob *traceback;
  bool has_been_called; /* its values have arrived */
  bool is_hidden;       /* the job only describes one of another job's hidden errors */
  bool is_echo;         /* its outcome only passes on a cancellation or an interrupt */
  int raised; /* a registry reference, or 0: the errors that are on their way out of the job */
  HiddenError *hidden, *last_hidden; /* a list */
  int task_locals;                   /* a registry reference, or 0: see internal.taskLocals */
  int checks;                        /* likewise: see checks.h */
  struct Handover *handovers;        /* see below */
  bool
      has_joined_full_worker; /* a call of its forkJoins has passed another worker's memory limit */
  bool keeps_calls;           /* its forkJoins hand nothing over any more */
  SavedHook saved_hook;
  void *generator;             /* the state of math.random, if the job has a seed; else NULL */
  uint64_t other_generator[4]; /* what that state holds while the job is not running */
  Outcome outcome;
};

/* What a confined task gives to a submitter outside its pool is the submitter's. */
static inline bool job_gives_results_away(const Job *job) {
  return job->task && !(job->task->flags & TASK_CHARGED);
}

/*
 * Before memory is taken for the job's outcome, with none of the task's code running. Returns the
 * account for memory_charge_to afterwards.
 */
static inline Account *job_charge_for_results(const Job *job) {
  return job_gives_results_away(job) ? memory_charge_to(NULL) : memory_account();
}

/* Whenever the job begins or ceases to run, so that a seed affects no other job. */
static inline void job_swap_generator(Job *job) {
  uint64_t saved[4];
  if (!job->generator) return;
  memcpy(saved, job->generator, sizeof saved);
  memcpy(job->generator, job->other_generator, sizeof saved);
  memcpy(job->other_generator, saved, sizeof saved);
}

/* For a periodic task whose run has ended. */
static inline bool job_runs_again(const Job *job) {
  Status status = job->stopped_by ? job->stopped_by : job->outcome.status;
  if (status == STATUS_INTERRUPTED || status == STATUS_CANCELLED) return false;
  return status == STATUS_OK || task_options(job->task)->continues_on_error;
}

static inline bool job_is_periodic(const Job *job) {
  return job->run && task_options(job->task)->period && pool_schedules(job->run->worker->pool);
}

/* ---- Handovers ---- */

/*
 * The calls that a job's forkJoins have handed to other workers, and have yet to join. A forkJoin
 * is not told when an error leaves it, so whatever catches the error cancels those hand-overs.
 */

/* A job's hand-overs are a stack, since the oldest calls go first and are joined last. */
typedef struct Handover {
  struct Handover *older;
  struct Handover *sibling; /* the one before of the same forkJoin, or NULL */
  TaskSet *calls;           /* retained, and owned by the run; NULL until the task has been made */
  Task *task;    /* retained: the one member of `calls`; NULL if the calls cannot cross */
  int last;      /* the position of its last call among the forkJoin's */
  int depth;     /* how many of the coroutine's frames lie below the forkJoin's */
  bool is_left;  /* an error has left its forkJoin */
  Nanos pays_at; /* if it is joined before this, it was not worth its cost */
} Handover;

/* Cancels and stops the newest hand-over, and frees it. */
INTERNAL void handovers_drop(Job *job);

/*
 * For a protected call in L that has caught an error: stops the hand-overs that the error has left.
 * True if there are any. blocking_push_handovers_wait then waits for them.
 */
INTERNAL bool handovers_unwind(lua_State *L, Job *job);

/* Frees the hand-overs that handovers_unwind has stopped. */
static inline void handovers_drop_left(Job *job) {
  while (job->handovers && job->handovers->is_left) handovers_drop(job);
}

/* ---- Stand-ins ---- */

/*
 * A stand-in is a function that a worker has in place of a standard one. Like the function that it
 * replaces, it has no upvalue, and it adds no frame to the stack.
 */

typedef struct {
  const char *name;
  lua_CFunction function;
  Stock stock; /* where the replaced function is kept */
} Replacement;

/*
 * Puts the functions into the table on top, which is the library `module`, or with NULL the methods
 * of files. They then cross states as the standard functions do. The list ends with a NULL name.
 */
INTERNAL void stand_in_install(lua_State *L, State *state, const char *module,
                               const Replacement *list);

/* Runs the replaced function in the stand-in's frame, so that its errors read as they should. */
static inline int stand_in_call_stock(lua_State *L, Stock stock) {
  return state_of(L)->stock[stock](L);
}

/*
 * A wait of the job, which may be NULL, has moved an item or a permit. The job then gets a few more
 * instructions before an interrupt, so that a `<close>` variable can take charge of what has moved.
 */
static inline void job_note_effect(Job *job) {
  if (!job) return;
  job->has_had_effect = true;
  job->last_effect = clock_real_coarse();
}

#endif
