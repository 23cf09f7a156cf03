/*
 * A task is a future with values to run, in one allocation. Its home is its pool. Each execution
 * of a task is a run (run.h). Any thread that holds a reference to the task may call these.
 */
#ifndef SCHEDULER_TASK_H
#define SCHEDULER_TASK_H

#include "base/heap.h"
#include "base/message.h"
#include "futures/task_set.h"
#include "scheduler/holds.h"
#include "scheduler/worker.h"

/* Every Lua task has room inside it for a result this small. */
#define INLINE_RESULT 32

typedef struct Task Task;
typedef struct Run Run;

/* ---- Options ---- */

/* A limiter (holds.h) that views and tasks share. It retains the next one out. */
typedef struct {
  Object object;
  uint64_t id;     /* immutable; for traces */
  Limiter limiter; /* guarded by the lock of its view's pool */
} SharedLimiter;

/* `limiter` may be NULL. */
static inline SharedLimiter *limiter_owner(const Limiter *limiter) {
  return limiter ? CONTAINER_OF(limiter, SharedLimiter, limiter) : NULL;
}

typedef struct {
  uint32_t attempts; /* 0 for no retry */
  double delay, factor, jitter, max_delay;
  BoxedMessage *functions; /* retained: the runner's `when` and `delay`; NULL if it has neither */
} Retry;

/* What may hold a task back. Immutable once shared. Each pointer is retained, and may be NULL. */
typedef struct {
  Object object;
  Blob *key;
  HoldKey hold_key; /* of `key` */
  Limiter *limiter;
  Retry retry;
} Limits;

/* A copy of `like`, which may be NULL. These two return NULL, or false, when out of memory. */
INTERNAL Limits *limits_new(const Limits *like);

/* Puts a new limiter in front of the others. */
INTERNAL bool limits_add_limiter(Limits *limits, size_t most, Nanos interval);

INTERNAL bool limits_have_other_key(const Limits *limits, const void *bytes, size_t size);

/* Takes over the reference to the key. */
INTERNAL void limits_set_key(Limits *limits, Blob *key);

/* Zero is each field's default. A new pointer also needs a line in the two functions below. */
typedef struct {
  Blob *name;
  double priority;  /* guarded by the pool's lock once submitted */
  Nanos time_limit; /* 0 for none */
  Nanos period;     /* 0 unless periodic */
  Nanos expiry;     /* with `expires`: when the task is cancelled if it is running */
  Limits *limits;
  TaskSet *scope;
  uint32_t input_count; /* of a continuation; else 0 */
  bool is_handover; /* of forkJoin: it succeeds whatever its calls raise, and holds their errors */
  bool is_report;   /* it only takes an error to `onError`, and no list of tasks shows it */
  bool may_fail;    /* its failure does not stop its scope */
  bool expires, fixed_rate, skips_missed_runs, continues_on_error;
} TaskOptions;

static inline void task_options_retain(const TaskOptions *options) {
  object_retain(options->name);
  object_retain(options->limits);
  object_retain(options->scope);
}

static inline void task_options_release(const TaskOptions *options) {
  object_release(options->name);
  object_release(options->limits);
  object_release(options->scope);
}

/* Whether `map` must make a task of each call, because the options are not meant for a chunk. */
static inline bool task_options_are_for_each_call(const TaskOptions *options) {
  return options->time_limit || options->limits;
}

/* False only if every field is zero, so that a task can do without the options. */
INTERNAL bool task_options_are_set(const TaskOptions *options);

/* ---- The task ---- */

/* When a continuation runs, and what its function gets. */
typedef enum {
  ROLE_APPLIES,  /* on success, with the results */
  ROLE_COMPOSES, /* the same; its result is a future */
  ROLE_COMBINES, /* on success, with the two items of an allOf's list */
  ROLE_FOLLOWS,  /* on success, with nothing */
  ROLE_RECOVERS, /* on failure, with the error */
  ROLE_HANDLES,  /* always, with what pcall would return */
  ROLE_OBSERVES, /* the same; its results are dropped */
  ROLE_OUTLASTS  /* always, with nothing */
} ContinuationRole;

/* What only some tasks need. It lies directly after the Task. */
typedef struct {
  TaskOptions options; /* immutable once submitted, but for `priority` */
  _Atomic Nanos due;   /* with TASK_SCHEDULED */
  uint64_t rank;       /* guarded by the pool's lock: order of submission, 0 before that */
  uint32_t failures;   /* written under the pool's lock, between two attempts */
  bool has_overrun;    /* the executor's: see task_start_successor */
  Task *successor;     /* guarded by the future's lock, and retained: likewise; may be NULL */
} Extras;

/* A continuation's tie to one of the futures that it waits for. */
typedef struct {
  Listener listener;
  Future *input; /* immutable; retained while the continuation `has_inputs` */
  Task *task;    /* immutable */
} InputTie;

/* What a continuation has after its Extras, and after its Hold if it has one (submit.h). */
typedef struct {
  Link reservation;    /* guarded by the pool's lock: in its `reservations` until it is queued */
  Task *task;          /* immutable */
  atomic_uint missing; /* ties that are listening, and 1 more while it is being started */
  uint8_t role;        /* immutable: a ContinuationRole */
  bool has_inputs;     /* guarded like Task.values */
  InputTie ties[];
} Continuation;

#define MOST_INPUTS ((size_t)1 << 24)

enum {
  TASK_HAS_EXTRAS = 1,
  TASK_DETACHED = 2, /* nobody holds its future, so errors go to onError */
  TASK_NATIVE = 4,   /* a C function */
  TASK_LIMITED = 8,  /* it has limits, and so a Hold */
  TASK_SCHEDULED = 16,
  TASK_EXEMPT = 32,   /* a fork or a continuation, which no handler may discard */
  TASK_FOR_HOST = 64, /* it goes to its pool's mailbox (submit.h), and never to a worker */
  TASK_CHARGED = 128  /* a confined state made it, so its results count against a memory limit */
};

/* A task's bits in its future's state word. */
enum {
  STATE_IS_TASK = 1 << STATE_TYPES_SHIFT,
  STATE_EXECUTING = STATE_IS_TASK << 1, /* outlasts RUNNING when a running task is cancelled */
  STATE_UNSTARTED =
      STATE_IS_TASK << 2, /* it is claimed, and its run has not started; see run_begin */
  STATE_HAS_STOP_NOTE = STATE_IS_TASK << 3, /* see task_note_stop */
  STATE_IS_TRACED = STATE_IS_TASK << 4,     /* a trace has its submission for this pool and run */

  STATE_IS_STUCK = STATE_IS_TASK << 5,      /* batches no longer wait for this execution */
  STATE_IS_LONG_STUCK = STATE_IS_TASK << 6, /* and neither do scopes */
  STATE_IS_SUPERSEDED = STATE_IS_TASK << 7, /* another task makes its remaining attempts */
  STATE_INTERRUPT_SHIFT =
      STATE_TYPES_SHIFT + 8 /* above it: the Status that is the reason to stop */
};

struct Task {
  Future future;
  Message *values; /* the executor's alone while it executes; else under the future's lock */
  union {          /* one word for both keeps a small task within a block of 128 bytes */
    Run *executor; /* with STATE_EXECUTING: see task_run */
    /* Else, guarded by its queue's lock: from when it may start; or 0 if nothing needs that. */
    Nanos ready_since;
  };
  union {
    HeapIndex heap_index; /* without `deque`; guarded by the pool's lock */
    bool is_in_deque;     /* with `deque`; guarded by that deque's lock */
  };
  /* A compiler may read these three in one load, so no other lock may guard any of them. */
  uint16_t deque; /* immutable once submitted: 1 + the deque it was forked to, or 0 */
  bool is_queued; /* guarded by the pool's lock: in the pool's queue, so never with `deque` */
  uint8_t flags;  /* immutable once submitted */
};

/* NULL if the future is not a task. */
static inline Task *task_of(Future *future) {
  bool is_task =
      future && atomic_load_explicit(&future->state, memory_order_relaxed) & STATE_IS_TASK;
  return is_task ? (Task *)future : NULL;
}

/*
 * For the task's submitter, its executor, and whoever finds it queued. Only a rejection handler
 * changes the pool.
 */
static inline Pool *task_pool(const Task *task) { return (Pool *)task->future.home; }

/* In a deque or in the pool's queue. For whoever holds that lock, or has taken the task out. */
static inline bool task_is_enqueued(const Task *task) {
  return task->deque ? task->is_in_deque : task->is_queued;
}

/* Guarded by the future's lock. NULL unless the task is executing. */
static inline Run *task_run(const Task *task) {
  return task->future.state & STATE_EXECUTING ? task->executor : NULL;
}

static inline Status task_status(const Task *task) { return future_status(&task->future); }
static inline bool task_is_done(const Task *task) { return future_is_done(&task->future); }

/* Why the running task should stop, or 0. Safe in a signal handler. */
static inline Status task_interruption(const Task *task) {
  return (Status)(task->future.state >> STATE_INTERRUPT_SHIFT);
}

/* The status that users see. */
static inline Status task_shown_status(const Future *future) {
  unsigned state = future->state;
  return state & STATE_UNSTARTED && status_in(state) == STATUS_RUNNING ? STATUS_PENDING
                                                                       : status_in(state);
}

static inline Extras *task_extras(const Task *task) {
  return task->flags & TASK_HAS_EXTRAS ? (Extras *)(task + 1) : NULL;
}

/* `task` may be NULL. */
static inline const TaskOptions *task_options(const Task *task) {
  static const TaskOptions NONE = {0};
  return task && task->flags & TASK_HAS_EXTRAS ? &task_extras(task)->options : &NONE;
}

/* What to add to the way in which the task, which may be NULL, joins a set. */
static inline Joining task_harm(const Task *task) {
  return task_options(task)->may_fail ? JOIN_HARMLESSLY : JOIN_PLAINLY;
}

static inline bool task_is_timed(const Task *task) {
  return task_options(task)->time_limit || task_options(task)->expires;
}

/* With TASK_LIMITED. */
static inline Hold *task_hold(const Task *task) { return (Hold *)((Extras *)(task + 1) + 1); }

/* `hold` may be NULL. */
static inline Task *task_of_hold(Hold *hold) {
  return hold ? (Task *)((Extras *)hold - 1) - 1 : NULL;
}

/* With its pool's lock. */
static inline bool task_is_held(const Task *task) {
  return task->flags & TASK_LIMITED && hold_is_waiting(task_hold(task));
}

/* With TASK_LIMITED. */
static inline Limits *task_limits(const Task *task) {
  return ((const Extras *)(task + 1))->options.limits;
}

/* Whether a failure of the present run could lead to another attempt. */
static inline bool task_may_retry(const Task *task) {
  return task->flags & TASK_LIMITED &&
         task_extras(task)->failures + 1 < task_limits(task)->retry.attempts;
}

/* Of a task with those flags and inputs, up to its inline space. */
static inline size_t task_size(unsigned flags, size_t input_count) {
  return sizeof(Task) + (flags & TASK_HAS_EXTRAS ? sizeof(Extras) : 0) +
         (flags & TASK_LIMITED ? sizeof(Hold) : 0) +
         (input_count ? sizeof(Continuation) + input_count * sizeof(InputTie) : 0);
}

static inline void *task_inline_space(Task *task) {
  return (char *)task + task_size(task->flags, task_options(task)->input_count);
}

/* For a task that is a continuation. */
static inline Continuation *continuation_in(const Task *task) {
  return (Continuation *)(void *)((char *)task + task_size(task->flags, 0));
}

/* The same for any task, or NULL. */
static inline Continuation *task_continuation(const Task *task) {
  return task_options(task)->input_count ? continuation_in(task) : NULL;
}

/* Guarded like Task.values: the future whose outcome the task's function gets, or NULL. */
static inline Future *task_input(const Task *task) {
  const Continuation *continuation = task_continuation(task);
  bool gets_it = continuation && continuation->has_inputs && continuation->role != ROLE_FOLLOWS &&
                 continuation->role != ROLE_OUTLASTS;
  return gets_it ? continuation->ties[0].input : NULL;
}

/* For the executor, once it has let go of `values`, whose space a small result takes over. */
INTERNAL Message *task_make_result(Task *task, const Draft *draft);

/*
 * For the executor of a task that is being cancelled: keeps a boxed message that says where the
 * task stopped.
 */
INTERNAL void task_note_stop(Task *task, Message *note);

/* That message, shared, for a task that was cancelled; or NULL. */
INTERNAL Message *task_share_stop(Task *task);

/* What a task that is done no longer needs. */
typedef struct {
  Message *values;
  Continuation *with_inputs; /* whose inputs are to be released; the caller keeps its task */
} Leftovers;

/* With the future's lock held. */
INTERNAL Leftovers task_take_leftovers(Task *task);
INTERNAL void leftovers_release(Leftovers leftovers);

/* The values and the input of a task that is pending or drained, with references. */
INTERNAL Status task_share_values(Task *task, Message **values, Future **input);

/*
 * Makes a rejected task belong to another pool, before it is submitted there. False if it is done.
 */
INTERNAL bool task_move(Task *task, Pool *pool);

#endif
