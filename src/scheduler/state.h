/*
 * Private to the scheduler.
 * What a pool, its workers and their runs consist of, and how each may change.
 */
#ifndef SCHEDULER_STATE_H
#define SCHEDULER_STATE_H

#include "base/spare_blocks.h"
#include "scheduler/pool.h"
#include "scheduler/queue.h"
#include "scheduler/run.h"
#include "scheduler/worker.h"
#include "tracing/trace.h"

/* ---- Transitions ---- */

/* Every transition of a pool and of a worker. A future's are at the top of futures/future.h. */

/*
 *   RUNNING  -> SHUTDOWN    shutdown; the end of the script; or it is quiet and has no handle left
 *   RUNNING  -> STOP        shutdownNow
 *   SHUTDOWN -> STOP        likewise
 *   SHUTDOWN -> TIDYING     it is drained (lock.h), and its workers have closed their states
 *   STOP     -> TIDYING     likewise
 *   TIDYING  -> TERMINATED  its `terminated` hook has run, and its threads are gone
 */
static inline bool pool_may_become(RunState from, RunState to) {
  if (to == POOL_STOP) return from < POOL_STOP;
  return to == POOL_TIDYING ? from == POOL_SHUTDOWN || from == POOL_STOP : to == from + 1;
}

typedef enum {
  /* These four are idle: the worker can be given a task. */
  WORKER_STARTING, /* it is opening its state, and has not looked for a task yet */
  WORKER_PARKED,
  WORKER_SPINNING, /* this and the next are searching: the worker will look without being woken */
  WORKER_ROUSED,
  WORKER_BUSY,
  /* These three no longer count in the pool's size. */
  WORKER_STUCK,   /* it is stuck in a C call, and another may take its place */
  WORKER_LEAVING, /* it is closing its states */
  WORKER_TIDYING  /* it is running the `terminated` hook */
} WorkerMode;

static inline bool mode_is_idle(WorkerMode mode) { return mode < WORKER_BUSY; }
static inline bool mode_is_counted(WorkerMode mode) { return mode <= WORKER_BUSY; }

static inline bool mode_is_searching(WorkerMode mode) {
  return mode == WORKER_SPINNING || mode == WORKER_ROUSED;
}

/*
 *   idle               -> BUSY      a task is claimed for it; or a suspended run of its own needs
 *                                   it; or it is about to call the host
 *   idle, BUSY         -> PARKED    it has looked, and found nothing to do
 *   PARKED             -> SPINNING  in the same step, if it has just worked and no other spins
 *   PARKED, SPINNING   -> ROUSED    there may be work, or a setting has changed
 *   PARKED             -> LEAVING   it has timed out, the pool has shrunk, or the pool is drained
 *   STARTING, BUSY     -> LEAVING   it got no thread
 *   BUSY               -> STUCK     the watchdog replaces it
 *   STUCK              -> BUSY      its C call has returned, and its run has ended or paused
 *   LEAVING            -> TIDYING   it is the last of a drained pool that has a `terminated` hook
 * A worker begins as STARTING, or as LEAVING if it is started only to run that hook.
 */
static inline bool worker_may_become(WorkerMode from, WorkerMode to) {
  switch (to) {
  case WORKER_BUSY: return mode_is_idle(from) || from == WORKER_STUCK;
  case WORKER_STUCK: return from == WORKER_BUSY;
  case WORKER_PARKED: return mode_is_counted(from);
  case WORKER_SPINNING: return from == WORKER_PARKED;
  case WORKER_ROUSED: return from == WORKER_PARKED || from == WORKER_SPINNING;
  case WORKER_LEAVING: return mode_is_counted(from) && !mode_is_searching(from);
  case WORKER_TIDYING: return from == WORKER_LEAVING;
  default: return false;
  }
}

/* ---- State ---- */

/*
 * The state of a pool, of its workers and of their runs. Each part names the module that keeps it.
 * Locks nest in this order: the pool, then a deque or a worker, then a future.
 */

typedef struct Scheduler Scheduler;

typedef enum { RUN_EXECUTING, RUN_SUSPENDED, RUN_FINISHED } RunPlace;

typedef struct {
  Run run;
  /* Guarded like the lists of WorkerRuns. A run that has not started yet counts as executing. */
  RunPlace place;
  Link link;       /* in the list for its place, or among the unused records */
  bool is_watched; /* `alarm` may be set; written under both locks */
  /* Guarded by the pool's lock (alarms.c). */
  Timer alarm;
  Nanos limit; /* when its time limit or its expiry comes or was enforced, or NEVER */
  bool is_poked;
  unsigned pokes_heard_before; /* once it `is_poked`: when its interrupt began */
  /* The worker's own, while the run is suspended (stealing.c). */
  Timer timeout;
  Link unserved_link;

} RunRecord;

/*
 * workers.c. The worker changes the lists under its own lock if it has a deque, and else under the
 * pool's. Every other thread holds both locks.
 */
typedef struct {
  Mutex lock;
  Link executing; /* the innermost last */
  Link suspended; /* the interrupted first */
  size_t count;
  uint64_t completed;
  _Atomic(Waiter *) ready; /* any thread: the stack of the suspended runs that can go on */

  Link spares; /* unused records; the pool's lock guards them while the worker is idle */
  size_t spare_count;
  RunRecord first[2]; /* one run may be finishing while the next is claimed */
} WorkerRuns;

/* stealing.c. The worker's own. */
typedef struct {
  size_t count;         /* of runs that are suspended */
  size_t timed_count;   /* of those, how many will go on at some time by themselves */
  size_t holding_count; /* and how many hold the worker */
  size_t capacity;      /* with this many, the worker is full */
  Timers timeouts;
  Link unserved;     /* the runs for which the worker has not yet looked for a task to start */
  WaitGraph walk;    /* through what the first of those runs needs */
  RunRecord *walked; /* that run, or NULL if no walk is under way */
  bool has_walk_claimed;
  Review review;               /* of all their waits */
  Nanos blind_at, blind_pause; /* while the worker is full and no run has gone on; else 0 */
} Suspensions;

typedef struct {
  Worker worker;
  Deque *deque; /* immutable; NULL unless the pool takes forks */

  /* workers.c and steps.c. Guarded by the pool's lock. */
  Link link, idle_link;
  WorkerMode mode;
  bool is_idle_with_runs; /* it has suspended runs, and counts in Workers.idle_with_runs */
  bool raised_largest;
  bool is_stuck;          /* alarms.c; if it is not replaced, its mode stays BUSY */
  bool is_left, is_named; /* whoever closes the pool no longer waits for it; and has said so */
  Nanos stuck_since;
  unsigned pokes_heard_when_wanted; /* inspect.c: when it was asked to rest */
  RunRecord *handed;                /* claimed for the worker while it was idle */
  Waiter call;                      /* through which the pool's monitor wakes it */
  Nanos idle_deadline;
  unsigned idle_epoch;
  atomic_bool sleeps_full;  /* its last step was to sleep, as a full worker */
  atomic_bool is_last_hope; /* everything sleeps, so this full worker is to start any one task */
  atomic_bool is_called;    /* it should stop spinning or sleeping, and look */

  /* The worker's own (steps.c). */
  bool is_resting; /* its last step was to spin or to sleep, as an idle worker */
  bool must_look;  /* it may have been handed a task */
  unsigned turns;

  WorkerRuns runs;
  Suspensions suspensions;
} WorkerRecord;

/* workers.c */
typedef struct {
  Link all;  /* until each has closed its states, or run the `terminated` hook */
  Link idle; /* the most recently idle first */
  int size, idle_count, parked_count, searching_count, idle_with_runs;
  int stuck_count, replaced_count, left_count; /* the first includes the other two */
  int largest, last_number;
  uint64_t refusals; /* of threads for workers */
  int attached;      /* the workers and watchdogs that the driver has not finished with */
  WorkerRecord *spinner;
  WorkerRecord *leader; /* it sleeps until `leader_wakes`, when the first task may start */
  Nanos leader_wakes;
  unsigned idle_epoch; /* rises when idle workers must begin their keep-alive anew */
  bool has_overstayer; /* a worker that has timed out is staying, because tasks are queued */
} Workers;

/* alarms.c */
typedef struct {
  Timers timers;       /* of the runs that are timed or interrupted */
  Nanos next_halt;     /* when hooks are next told to stop; NEVER before shutdownNow */
  Nanos closing_since; /* NEVER until someone closes a pool that may leave stuck workers */
  Link superseded;     /* of tasks, each with a reference, for the watchdog to take along */
  bool has_watchdog;
  Nanos watchdog_wakes;
  Sleeper sleeper;
  Waiter call;
  atomic_uint rounds; /* odd while the watchdog is acting on what it has found */
  TaskSet *orphans;   /* a stack of sets for the watchdog to stop once it has unlocked the pool */
} Alarms;

/* steps.c: counts of the tasks that helpers have run. */
typedef struct {
  uint64_t begun;             /* guarded by the pool's lock */
  _Atomic uint64_t completed; /* rises before a task's future is done */
  size_t strangers; /* guarded by the pool's lock: running on other threads than its workers */

} Helped;

/* dispatch.c: what the trace was last told. */
typedef struct {
  unsigned number; /* of that trace */
  size_t depth;
  TracePool pool;
} Traced;

/*
 * The parts are a cache line apart, so that submitters and workers do not write to the same line.
 */
struct Scheduler {
  Pool pool;
  const QueuePolicy *policy; /* immutable: the queue's */
  Deques deques;
  atomic_bool wants_forks;  /* written under the lock: a worker would wake or start for a fork */
  atomic_int spare_workers; /* likewise, with forks: workers that are idle, or are yet to start */
  char apart_from_reads[CACHE_LINE];

  _Atomic(Link *) inbox; /* see dispatch.h */
  char apart_from_inbox[CACHE_LINE];

  SpareBlocks spare_tasks; /* of C tasks, for the threads that are not its workers */
  char apart_from_spares[CACHE_LINE];

  Monitor monitor; /* the pool's lock, which guards everything below */
  bool inbox_is_open;
  bool is_lingering; /* its host is closing, and tasks of the host's other pools may still submit */
  bool is_given_up;  /* it is drained, and has only workers that have been left */
  bool has_added_tidier;    /* no worker was left to run its `terminated` hook */
  bool was_refused;         /* the system has just refused a thread, so this unlock asks for none */
  bool has_changed;         /* the next unlock signals DriverLink.changes */
  size_t leases;            /* handles; with none, a quiet pool shuts itself down */
  Link reservations;        /* continuations that are not queued yet; they hold off termination */
  size_t reservation_count; /* of those, and of the successors that are yet to be queued */
  Settings settings;
  Queue queue;
  Holds holds; /* each task that is waiting there has the pool's reference */
  Workers workers;
  Link room_waiters, termination_waiters, quiescence_waiters;
  Link hold_waiters;    /* submitters that wait for room, with tasks that would be held back */
  Link starts, decided; /* for the next unlock's Effects */
  Alarms alarms;

  /* inspect.c reads these. */
  uint64_t completed_by_leavers, rejected_count;
  Metrics *metrics_of_leavers;
  Helped helped;
  Traced traced;
};

static inline Scheduler *scheduler_of(Pool *pool) { return (Scheduler *)pool; }
static inline WorkerRecord *record_of(Worker *worker) { return (WorkerRecord *)worker; }
static inline RunRecord *run_record(Run *run) { return (RunRecord *)run; }

static inline Scheduler *workers_scheduler(const WorkerRecord *record) {
  return scheduler_of(record->worker.pool);
}

static inline WorkerRecord *worker_at(Link *link) { return CONTAINER_OF(link, WorkerRecord, link); }
static inline RunRecord *run_at(Link *link) { return CONTAINER_OF(link, RunRecord, link); }

#define ASSERT_POOL_LOCKED(scheduler) ASSERT_HELD(&(scheduler)->monitor.mutex)

/*
 * A watcher enlists before it takes the pool's lock to look, so it needs no signal if it comes
 * later.
 */
static inline void scheduler_note_change(Scheduler *self) {
  ASSERT_POOL_LOCKED(self);
  self->has_changed |= self->pool.link->changes->is_watched;
}

/* A report is counted from just before it is queued until just after it has left the queue. */
static inline size_t scheduler_without_reports(const Scheduler *self, size_t tasks) {
  size_t reports = self->pool.waiting_reports;
  return tasks > reports ? tasks - reports : 0;
}

static inline Load scheduler_load(const Scheduler *self) {
  ASSERT_POOL_LOCKED(self);
  return (Load){self->workers.size, self->workers.idle_count,
                scheduler_without_reports(self, self->queue.size), self->holds.count};
}

/* The tasks in the queue, and the tasks that are held back. */
static inline size_t scheduler_waiting(const Scheduler *self) {
  return self->queue.size + self->holds.count;
}

/* For a task that has yet to be admitted. */
static inline bool scheduler_would_hold(Scheduler *self, const Task *task) {
  if (!(task->flags & TASK_LIMITED)) return false;
  return (task->flags & TASK_SCHEDULED && !clock_passed(task->ready_since)) ||
         holds_would_wait(&self->holds, task_hold(task));
}

/* holds_leave, for any task. */
static inline void scheduler_leave_holds(Scheduler *self, Task *task, bool keeps_key) {
  if (!(task->flags & TASK_LIMITED)) return;
  holds_leave(&self->holds, task_hold(task), keeps_key);
  scheduler_note_change(self);
}

static inline bool scheduler_has_helper(const Scheduler *self) {
  return self->helped.strangers > 0;
}

static inline bool scheduler_has_room(const Scheduler *self) {
  return self->policy->place(&self->settings.sizing, scheduler_load(self)) != PLACE_NOWHERE;
}

/*
 * A task that is held back can use no free worker, so it needs room in the queue. A synchronous
 * queue, which has none, takes any number of such tasks.
 */
static inline bool scheduler_has_room_to_hold(const Scheduler *self) {
  size_t capacity = self->settings.sizing.capacity;
  return capacity == 0 || rules_backlog(scheduler_load(self)) < capacity;
}

#endif
