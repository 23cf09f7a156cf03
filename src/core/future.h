/*
 * A task and its outcome, in one allocation. Any thread that holds a reference may call these.
 *
 * One bit of the state word is the future's lock. It is the innermost lock, held for a few
 * instructions. Ending a future takes two steps: future_decide fixes the outcome and may be called
 * under other locks; future_publish frees the values and tells the listeners, and may not.
 */
#ifndef CORE_FUTURE_H
#define CORE_FUTURE_H

#include "base/heap.h"
#include "base/message.h"
#include "core/wait.h"
#include "future/status.h"
#include "platform/memory.h"

typedef struct Future Future;
typedef struct Pool Pool;
typedef struct Worker Worker;
typedef struct Listener Listener;

struct Listener {
  Link link; /* guarded by the lock of the future it listens to */
  /*
   * Called once, with no lock held. May return a future that it has decided, with a reference, to
   * be published next: that keeps long chains off the stack. NULL in a blocked thread's listener.
   */
  Future *(*notify)(Listener *listener, Future *done);
};

typedef struct {
  Blob *name;
  double priority;
  Nanos time_limit; /* 0 for none */
  Nanos expiry;     /* when it is cancelled if it is running, or 0 */
  Future *whole;    /* guarded like `values`: the task that this is a part of, or NULL */
  Nanos period;     /* 0 unless periodic */
  bool fixed_rate, skips_missed_runs, continues_on_error;
} TaskOptions;

/* What only some tasks need. It lies directly after the Future. */
typedef struct {
  TaskOptions options; /* immutable once submitted, but for `whole` */
  _Atomic Nanos due;
  uint64_t rank;     /* guarded by the pool's lock: order of submission, 0 before that */
  Nanos deadline;    /* guarded by the future's lock: when this run reaches its limit, or 0 */
  Future *input;     /* guarded like `values`: whose outcome a continuation gets */
  Future *origin;    /* guarded like `result`: whose outcome this future repeats */
  Listener on_input; /* listens to `input` while the continuation is deferred */
} Extras;

enum {
  TASK_HAS_EXTRAS = 1,
  TASK_DETACHED = 2,  /* nobody holds its future, so errors go to onError */
  TASK_NATIVE = 4,    /* a C function */
  TASK_SPINS = 8,     /* waiters may spin */
  TASK_FOREIGN = 16,  /* it waits for a task of another pool */
  TASK_RECOVERS = 32, /* a continuation that runs on failure, not on success */
  TASK_SCHEDULED = 64,
  TASK_EXEMPT = 128 /* a fork or a continuation, which no handler may discard */
};

struct Future {
  Object object;
  atomic_uint state;
  uint32_t handle_slot; /* immutable once submitted; belongs to the layer above */
  Link link;            /* in a queue, a deque or a worker's running list, under that one's lock */
  Pool *pool;           /* guarded by the future's lock; a handler may move the task */
  Link *listeners;      /* guarded by the future's lock: the first of a ring */
  Worker *worker;       /* guarded by the future's lock: who executes it */
  Message *values;      /* the executor's alone while it executes; else guarded by the lock */
  Message *result;      /* guarded by the future's lock; immutable once done */
  _Atomic Nanos since;  /* when it was queued; once interrupted, since when it owes an answer */
  HeapIndex heap_index; /* guarded by the pool's lock */
  uint16_t deque;       /* immutable once submitted: 1 + the deque it was forked to, or 0 */
  bool queued;          /* guarded by the lock of its queue or deque */
  uint8_t flags;        /* immutable once submitted */
};

enum {
  STATE_STATUS = 0x1f,
  STATE_LOCKED = 0x20,
  STATE_EXECUTING = 0x40, /* outlasts RUNNING when a running task is cancelled */
  STATE_INTERRUPT_SHIFT = 8
};

static inline Status future_status(const Future *future) {
  return (Status)(atomic_load_explicit(&future->state, memory_order_acquire) & STATE_STATUS);
}

static inline bool future_is_done(const Future *future) {
  return status_is_done(future_status(future));
}

/* Why the running task should stop, or 0. Safe in a signal handler. */
static inline Status future_interruption(const Future *future) {
  return (Status)(atomic_load(&future->state) >> STATE_INTERRUPT_SHIFT);
}

static inline Extras *future_extras(const Future *future) {
  return future->flags & TASK_HAS_EXTRAS ? (Extras *)(future + 1) : NULL;
}

static inline const TaskOptions *future_options(const Future *future) {
  static const TaskOptions NONE = {0};
  return future->flags & TASK_HAS_EXTRAS ? &future_extras(future)->options : &NONE;
}

static inline bool future_is_timed(const Future *future) {
  return future_options(future)->time_limit || future_options(future)->expiry;
}

static inline Future *future_of(Link *link) {
  return link ? CONTAINER_OF(link, Future, link) : NULL;
}

/* `pool` and `values` may be NULL; without `options` it has no extras. NULL when out of memory. */
Future *future_new(Pool *pool, const Draft *values, const TaskOptions *options, unsigned flags);

/* Returns the state, which future_unlock stores back, changed or not. */
unsigned future_lock(Future *future);
void future_unlock(Future *future, unsigned state);

/* Its pool, with a reference, or NULL. */
Pool *future_pool(Future *future);

/* Whether it needs nothing but `pool`'s workers in order to finish. */
bool future_is_local_to(Future *future, const Pool *pool);

/* With the pool's lock held. A fork counts, wherever it is; a handler may be moving any other. */
bool future_is_queued_in(Future *future, const Pool *pool);

/* PENDING -> RUNNING. `worker` is NULL when the submitter runs the task. */
bool future_claim(Future *future, Worker *worker);

/* For the executor, once it has let go of `values`, whose space a small result takes over. */
Message *future_make_result(Future *future, const Draft *draft);

/* Ends the execution and, unless the future is done already, decides and publishes it. */
void future_finish(Future *future, Status status, Message *result);

/* Ends the execution of a periodic task and makes it pending again. False if it is done. */
bool future_rewind(Future *future, Message **stale_result);

/* True if this call decided it. With `only_if_pending`, a task that has started is left alone. */
bool future_decide(Future *future, Status status, bool only_if_pending);
bool future_decide_like(Future *future, Future *done);
void future_publish(Future *future);

/* Decides and publishes. */
bool future_settle(Future *future, Status status);

/* Gives the result that goes with whatever status is decided later. `result` is boxed. */
void future_propose(Future *future, Message *result);

/* Of a future that is done. May be NULL. */
const Message *future_result(const Future *future);

/* The values and the input of a task that is pending or drained, with references. */
Status future_share_values(Future *future, Message **values, Future **input);

/* False if the future is done already, and the listener will not be called. */
bool future_listen(Future *future, Listener *listener);

/* False if the listener has been called, or is about to be. */
bool future_unlisten(Future *future, Listener *listener);

typedef enum { WAIT_PENDING, WAIT_DONE, WAIT_DEADLOCK } WaitResult;

WaitResult future_wait(Future *future, Wait wait);

#endif
