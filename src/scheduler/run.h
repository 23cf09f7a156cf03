/*
 * A run is one execution of a task, on whichever thread. The runs of a thread form a stack, since a
 * task that waits or submits may run another task on top of itself. A run that waits holds a Wait,
 * which deadlock detection and `dump` read.
 *
 *   run_begin -> run_enter -> run_leave [-> run_enter -> run_leave]... -> run_end (steps.h)
 *
 * Unless a comment says otherwise, only the thread of the run calls these.
 */
#ifndef SCHEDULER_RUN_H
#define SCHEDULER_RUN_H

#include "base/map.h"
#include "scheduler/task.h"

/* ---- Wait ---- */

/* What a wait is for, as far as the library can tell who has to bring that about. */
typedef enum {
  NEED_UNKNOWN,     /* a latch, a queue, a permit or the time; any thread may end the wait */
  NEED_FUTURE,      /* the subject is a Future */
  NEED_ROOM,        /* in the queue of the subject, which is a Pool */
  NEED_TERMINATION, /* of the subject, which is a Pool */
  NEED_QUIESCENCE   /* likewise */
} NeedKind;

typedef struct {
  NeedKind kind;
  void *subject; /* whoever waits keeps it alive */
} Need;

/* Why a wait can never end. deadlock.h finds all but the last two. */
typedef enum {
  NO_DEADLOCK,
  DEADLOCK_CIRCLE,      /* of tasks, through their futures, keys and places */
  DEADLOCK_WORKERS,     /* the circle needs a worker of a pool whose workers are all in it */
  DEADLOCK_UNRELEASED,  /* the same in a work-stealing pool */
  DEADLOCK_THIS_WORKER, /* the awaited task can go on only after the waiter */
  DEADLOCK_ROOM,
  DEADLOCK_HOST,   /* the waiter is the host, and needs a task that only the host can run */
  DEADLOCK_NESTED, /* a manual pool's task cannot yield, and nothing on top of it can help */
  DEADLOCK_ALL_ASLEEP
} Deadlock;

/* One wait of one thread or of one paused run. driver/wait.h fills it. */
typedef struct Wait {
  /* Immutable while the wait is open. */
  Need need;
  Run *run; /* NULL if the waiter is no task */
  Nanos deadline;
  bool is_timed;      /* it has a deadline, or its task has a time limit */
  bool is_suspension; /* its run is suspended (stealing.h), and leaves its thread to other runs */
  bool lends_thread;  /* it keeps its thread, but lets suspended runs go on on top of it */

  Waiter waiter; /* enlisted in what it waits for */
  SleepingListener listener;
  _Atomic Deadlock deadlock; /* what a search has found */
  Pool *manual_pool;         /* retained: the manual pool that a paused run needs, or NULL */
} Wait;

/* A suspended run that waits for a latch or the like keeps its worker from starting new tasks. */
static inline bool wait_holds_worker(const Wait *wait) { return wait->need.kind == NEED_UNKNOWN; }

/* ---- The graph of waits, which deadlock.h builds and searches ---- */

typedef enum {
  GRAPH_OF_WAITS,
  GRAPH_OF_FUTURES, /* it stops at a queued task, and also follows waits that have a timeout */
  GRAPH_OF_TIMERS   /* it finds the futures that need a timer which never falls due */
} GraphKind;

/* Set the first three fields, and zero the rest. Several searches may share one graph. */
typedef struct {
  GraphKind kind;
  const struct Mailbox *mailbox; /* that of the host, if the host is the waiter; else NULL */
  size_t most_edges;             /* 0 for no limit */

  bool is_inconclusive; /* it met that limit, lacked memory, or saw things move: search again */
  bool is_at_leaf;      /* the future that wait_graph_next has returned needs no other */
  Map numbers;          /* the key of a node -> 1 + the node's index */
  struct WaitNode *nodes;
  struct WaitEdge *edges;
  size_t node_count, node_capacity, edge_count, edge_capacity;
  size_t next_to_expand;
  size_t top; /* where the traversal stands */
  unsigned round;
} WaitGraph;

/* ---- Run ---- */

typedef enum {
  RUN_ON_WORKER,
  RUN_BY_HELPER, /* by a thread that waits for the task, and has taken it from the queue */
  RUN_BY_CALLER  /* by the submitter of a rejected task, or by the host in its `poll` */
} RunKind;

struct Run {
  /* Immutable. */
  Task *task;
  RunKind kind;
  Worker *worker;    /* that its thread acts as; NULL only for a helper or a caller */
  Nanos ready_since; /* the task's, when it was claimed */
  Nanos claimed_at;  /* by clock_coarse */

  /*
   * When the task should answer its interrupt: at once, and after an answer when its cleanup's time
   * is up.
   */
  _Atomic Nanos answer_due;
  atomic_bool is_in_body; /* see run_note_body */

  /* Guarded by the lock of the task's future. */
  Wait *wait;                 /* NULL unless it is waiting */
  unsigned wait_count;        /* tells one wait from the next */
  Run *above;                 /* a run that is waiting on top of this one, on its thread; or NULL */
  TaskSet *owned;             /* a stack of sets that stop if the task cannot answer an interrupt */
  Listener *end_listeners[2]; /* the impatient and the patient, linked through `link.prev` */

  /* Its thread's own. */
  Run *outer; /* the next on the stack, of the runs with the same `worker` */
  bool has_started, has_owned;
  bool is_nesting;   /* the task that it awaits is running on top of it, and it can still yield */
  void *job;         /* the runner's, for a task in a Lua state; NULL at first */
  void *native;      /* the runner's, while the task's C function runs; else NULL */
  Nanos retry_pause; /* set by the runner with Outcome.again, unless the task is periodic */
  Nanos slice_start, slice_cpu_start, time_run; /* the driver's, for metrics and traces */
  Wait paused;                                  /* its wait, while it has yielded its coroutine */
};

/* How one run of a task has ended. It fits two registers. */
typedef struct {
  Status status;
  bool again; /* a periodic task wants its next run, or a failed task its next attempt */
  Message *result;
} Outcome;

/* Claims a pending task, and returns false for any other. A pool's lock may be held. */
INTERNAL bool run_begin(Run *run, Task *task, RunKind kind, Worker *worker);

/* Puts the run on top of its thread's stack. */
INTERNAL void run_enter(Run *run);

/* Takes the run off that stack, for good if it `has_ended`. */
INTERNAL void run_leave(Run *run, bool has_ended);

/* The run on top of the calling thread's stack; NULL in a hook that belongs to no task. */
INTERNAL Run *run_current(void);

/*
 * For the runner: the task's own code begins, or has ended. Only in between can a run count as
 * stuck or be superseded, since the pool's hooks do not answer a task's interrupt.
 */
static inline void run_note_body(Run *run, bool is_in_body) {
  atomic_store_explicit(&run->is_in_body, is_in_body, memory_order_relaxed);
}

/* After the body has ended, the answer is final. */
INTERNAL bool run_is_superseded(const Run *run);

/* Ends the execution and, unless the future is done already, decides and publishes the future. */
INTERNAL void run_settle(Run *run, Outcome outcome);

/* Ends the execution, and makes the task pending again. False if the task is done. */
INTERNAL bool run_rewind(Run *run, Message **stale_result);

/* Shows the wait to other threads, as the run's; or with NULL, shows that the run goes on. */
INTERNAL void run_show_wait(Run *run, Wait *wait);

/* Undoes all that an open wait has registered, unless the wait is a suspension. */
INTERNAL void wait_close(Wait *wait);

/* Shows that the runs beneath this one on its thread cannot go on before it does; or can again. */
INTERNAL void run_cover(Run *run, bool covers);

/* Any thread, while the run cannot end: whether it waits for ever for a future or a pool. */
INTERNAL bool run_is_blocked(Run *run);

/* Adds the set to Run.owned, unless the set has had an owner before. */
INTERNAL void run_own(Run *run, TaskSet *set);

/* Any thread, while the run cannot end: moves Run.owned onto another stack. */
INTERNAL void run_take_owned(Run *run, TaskSet **stack);

/* The newest member of an owned set that `accepts`, as by task_set_find. */
INTERNAL Future *run_find_child(Run *run, bool (*accepts)(Future *member));

/* With the future's lock held, for a task that is executing. Returns the new state. Any thread. */
INTERNAL unsigned task_flag_interrupt(Task *task, unsigned state, Status reason);

/* FutureType.listen_for_end, for a task. */
INTERNAL bool task_listen_for_end(Future *future, Listener *listener, bool is_patient);

/*
 * Any thread, with no lock held: notifies the listeners that a stuck execution is to keep no
 * longer.
 */
INTERNAL void task_release_end_listeners(Task *task);

/* ---- Steps ---- */

/* What the scheduler tells a worker to do next (steps.h). */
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
