/* A future, and the states that it can be in. */
#ifndef FUTURES_FUTURE_H
#define FUTURES_FUTURE_H

#include <stdbool.h>

#include "base/list.h"
#include "base/message.h"
#include "base/monitor.h"
#include "platform/compiler.h"
#include "platform/memory.h"

/* ---- Status ---- */

/*
 * Where a future stands, and how it ended. Its transitions are:
 *   PENDING -> RUNNING   a thread claims the task
 *   RUNNING -> PENDING   a periodic task waits for its next run; or its worker got no thread
 *   PENDING -> any end   it is cancelled, refused or drained, or it repeats another's outcome
 *   RUNNING -> an end    the run ends, is cancelled or is overdue; or its submitter is closing
 * An end is any status from OK on, and never changes. The ends of a running task are those up to
 * CANCELLED, and SHUT_OUT and DISCARDED.
 */
typedef enum {
  STATUS_PENDING,
  STATUS_RUNNING,
  STATUS_OK,

  STATUS_FAILED,
  STATUS_INTERRUPTED,
  STATUS_TIME_LIMIT,
  STATUS_MEMORY_LIMIT,
  STATUS_TRANSFER,
  STATUS_REJECTED,
  STATUS_NO_MEMORY,
  STATUS_NO_THREAD,   /* for a worker, so the task has not started */
  STATUS_NO_WATCHDOG, /* no thread to enforce its time limit */

  STATUS_CANCELLED,
  STATUS_DISCARDED,
  STATUS_REMOVED,
  STATUS_DRAINED, /* by shutdownNow; the only end that keeps the task's values */
  STATUS_SHUT_OUT /* a shutdown keeps the task from running, or from running again */
} Status;

static inline bool status_is_done(Status status) { return status >= STATUS_OK; }
static inline bool status_is_cancelled(Status status) { return status >= STATUS_CANCELLED; }

static inline bool status_may_become(Status from, Status to) {
  if (from == to || from == STATUS_PENDING) return true;
  return from == STATUS_RUNNING && to != STATUS_REMOVED && to != STATUS_DRAINED;
}

/* "pending", "running", "success", "failed" or "cancelled". */
INTERNAL const char *status_state(Status status);

/* The `kind` and the default `message` of the error for a task that did not succeed. */
INTERNAL const char *status_kind(Status status);
INTERNAL const char *status_message(Status status);

/* Whether a future ended because the system refused it memory or a thread. */
static inline bool status_is_shortage(Status status) {
  return status == STATUS_NO_MEMORY || status == STATUS_NO_THREAD || status == STATUS_NO_WATCHDOG;
}

/* ---- Future ---- */

/*
 * An outcome that is yet to come, and those who listen for it. Any thread that holds a reference
 * may call these. A task (scheduler/task.h) is one type of future; derived.h makes others.
 *
 * One bit of the state word is the future's lock, which is held for a few instructions. Ending a
 * future takes two steps: future_decide fixes the outcome and may be called under other locks;
 * future_publish tells the listeners, and may not.
 */

typedef struct Future Future;
typedef struct Listener Listener;

struct Listener {
  Link link; /* guarded by the lock of the future that it listens to */
  /*
   * Called once, with no lock held. May return a future that it has decided, with a reference, to
   * be published next: that keeps long chains off the stack. NULL in a SleepingListener.
   */
  Future *(*notify)(Listener *listener, Future *done);
};

/* Its waiter is signalled under the future's lock, so both may be freed after future_unlisten. */
typedef struct {
  Listener listener;
  Waiter *waiter;
} SleepingListener;

/* Futures, each with a reference. */
typedef struct {
  Object object;
  size_t count;
  Future *items[];
} FutureList;

/* Empty, with room for that many; NULL when out of memory. */
INTERNAL FutureList *future_list_new(size_t capacity);

/*
 * Cancels the futures, releases the list, and returns how many it cancelled; or -1 for a NULL list.
 */
INTERNAL ptrdiff_t future_list_cancel(FutureList *list, bool interrupt);

/* What a future needs of its inputs in order to finish. */
typedef enum {
  INPUTS_ANY,      /* that one of them is done */
  INPUTS_ALL_OK,   /* that all have succeeded, or that one has not */
  INPUTS_ALL,      /* that all are done */
  INPUTS_ALL_ENDED /* that all are done, and that none is still executing */
} InputRule;

/* Each function may be NULL. All but the last are called with no lock held. */
typedef struct {
  ObjectType object; /* its `clear` ends with future_clear */
  /* Replaces the default, which decides and publishes the cancellation. */
  bool (*cancel)(Future *future, bool interrupt);
  /* Lets go of what a future that is done no longer needs. May be called more than once. */
  void (*on_done)(Future *future);
  /*
   * The futures that this future follows from. NULL if there are none, or if listing them would
   * take more than `most` steps.
   */
  FutureList *(*inputs)(Future *future, size_t most, InputRule *rule);
  /* The scope (task_set.h) that its continuations belong to, which it keeps alive; or NULL. */
  struct TaskSet *(*scope)(const Future *future);
  /* Stops its execution, even if it is done. */
  void (*interrupt)(Future *future);
  /*
   * For a future that is done: notifies the listener when its execution ends. False if the
   * execution has ended already.
   */
  bool (*listen_for_end)(Future *future, Listener *listener);
} FutureType;

struct Future {
  Object object;
  atomic_uint state;
  uint32_t handle_slot; /* immutable once shared; belongs to state/handle.c */
  Link link;            /* in the one list that holds the future, under that list's lock */
  Link *listeners;      /* guarded by the lock: the first of a ring */
  union {               /* guarded by the lock; immutable once done */
    Message *result;
    Future *origin; /* with STATE_REPEATS: the future whose outcome this future has too */
  };
  /*
   * Guarded by the lock, and retained: the pool where continuations run, or NULL. This layer only
   * compares it.
   */
  Object *home;
};

enum {
  STATE_STATUS = 0x1f,
  STATE_LOCKED = 0x20,
  STATE_REPEATS = 0x40,
  STATE_FOREIGN = 0x80,       /* it may need something besides its home in order to finish */
  STATE_SPINS = 0x100,        /* waiters may spin */
  STATE_HAS_DEADLINE = 0x200, /* the timer of a scope or of `orTimeout` will cancel it */
  STATE_TYPES_SHIFT = 10      /* the bits from here on belong to the future's type */
};

static inline Status status_in(unsigned state) { return (Status)(state & STATE_STATUS); }

static inline unsigned with_status(unsigned state, Status status) {
  return (state & ~(unsigned)STATE_STATUS) | status;
}

static inline Status future_status(const Future *future) {
  return status_in(atomic_load_explicit(&future->state, memory_order_acquire));
}

static inline bool future_is_done(const Future *future) {
  return status_is_done(future_status(future));
}

static inline const FutureType *future_type(const Future *future) {
  return (const FutureType *)future->object.type;
}

static inline struct TaskSet *future_scope(const Future *future) {
  return future_type(future)->scope ? future_type(future)->scope(future) : NULL;
}

static inline Future *future_of(Link *link) {
  return link ? CONTAINER_OF(link, Future, link) : NULL;
}

/*
 * A zeroed block of `size` bytes that begins with a pending future, or NULL. It has the home of
 * `like`, which may be NULL, and is foreign if `like` is.
 */
INTERNAL void *future_new(const FutureType *type, size_t size, Future *like);

/* A pending future that only its holders can end, or NULL. It has no home. */
INTERNAL Future *future_new_plain(void);

/* A future that is cancelled already, or NULL. It retains `home`. */
INTERNAL Future *future_new_cancelled(Object *home);

INTERNAL void future_clear(Object *object);

/* Returns the state, which future_unlock stores back, changed or not. */
INTERNAL unsigned future_lock(Future *future);
INTERNAL void future_unlock(Future *future, unsigned state);

static inline void future_set_bits(Future *future, unsigned bits) {
  future_unlock(future, future_lock(future) | bits);
}

/* With a reference, or NULL. */
INTERNAL void *future_home(Future *future);

/* Whether the future needs nothing but that home in order to finish. */
INTERNAL bool future_is_local_to(Future *future, const void *home);

/*
 * True if this call decided the future. With `only_if_pending`, a task that has started is left
 * alone.
 */
INTERNAL bool future_decide(Future *future, Status status, bool only_if_pending);

/* The same for a pending future that has no result, with the outcome of `done`. */
INTERNAL bool future_decide_like(Future *future, Future *done);
INTERNAL void future_publish(Future *future);

/* Decides and publishes. */
INTERNAL bool future_settle(Future *future, Status status);

/* True if this call cancelled it. With `interrupt`, a running task is also stopped. */
INTERNAL bool future_cancel(Future *future, bool interrupt);

/*
 * Ends a pending future with that boxed result, which it takes over. True if this call decided it.
 */
INTERNAL bool future_complete(Future *future, Status status, Message *result);

/* Sets the result that goes with whatever status is decided later. `result` is boxed. */
INTERNAL void future_propose(Future *future, Message *result);

/* The result of a future that is done, or NULL. A cancelled future has none. */
INTERNAL const Message *future_result(const Future *future);

INTERNAL bool future_has_listeners(Future *future);

/* False if the future is done already, and the listener will not be called. */
INTERNAL bool future_listen(Future *future, Listener *listener);

/* False if the listener has been called, or is about to be. */
INTERNAL bool future_unlisten(Future *future, Listener *listener);

/* Notifies a listener that is in no list, and publishes what the listener decides. */
INTERNAL void future_notify(Future *done, Listener *listener);

INTERNAL void future_listen_or_notify(Future *future, Listener *listener);

#endif
