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
  STATUS_STUCK,       /* it needs a worker, or a key, that a stuck run has */

  STATUS_CANCELLED,
  STATUS_DISCARDED,
  STATUS_REMOVED,
  STATUS_DRAINED, /* by shutdownNow; the only end that keeps the task's values */
  STATUS_SHUT_OUT /* a shutdown keeps the task from running, or from running again */
} Status;

static inline bool status_is_done(Status status) { return status >= STATUS_OK; }
static inline bool status_is_cancelled(Status status) { return status >= STATUS_CANCELLED; }

static inline bool status_is_failure(Status status) {
  return status > STATUS_OK && !status_is_cancelled(status);
}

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

/* Why a future has STATUS_CANCELLED. */
typedef enum {
  CAUSE_CANCEL,
  CAUSE_CANCEL_ALL,
  CAUSE_OR_TIMEOUT,
  CAUSE_DROPPED_PROMISE,
  /* From here on, whoever has cancelled the task waits for its end, and takes its failures. */
  CAUSE_SCOPE_FAILURE,
  CAUSE_SCOPE_TIMEOUT,
  CAUSE_SCOPE_ERROR,
  CAUSE_BULK_CALL
} Cause;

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
INTERNAL ptrdiff_t future_list_cancel(FutureList *list, bool interrupt, Cause cause);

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
  bool (*cancel)(Future *future, bool interrupt, Cause cause);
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
   * execution has ended already. A stuck execution counts as ended, unless the listener
   * `is_patient`.
   */
  bool (*listen_for_end)(Future *future, Listener *listener, bool is_patient);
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
  STATE_FOREIGN = 0x80,          /* it may need something besides its home in order to finish */
  STATE_SPINS = 0x100,           /* waiters may spin */
  STATE_HAS_DEADLINE = 0x200,    /* the timer of a scope or of `orTimeout` will cancel it */
  STATE_HAS_FAILURES = 0x400,    /* see future_failure */
  STATE_IS_NOTED = 0x800,        /* see future_claim_report */
  STATE_IS_EXCUSED = 0x1000,     /* see future_excuse */
  STATE_END_IS_AWAITED = 0x2000, /* a scope or a batch will wait for the end of its execution */
  STATE_HAS_LOST = 0x4000,       /* see future_note_race */
  STATE_HAS_WON = 0x8000,
  STATE_CAUSE_SHIFT = 16,
  STATE_CAUSE = 7 << STATE_CAUSE_SHIFT,
  STATE_TYPES_SHIFT = 19 /* the bits from here on belong to the future's type */
};

static inline Status status_in(unsigned state) { return (Status)(state & STATE_STATUS); }

static inline unsigned with_status(unsigned state, Status status) {
  return (state & ~(unsigned)STATE_STATUS) | status;
}

static inline unsigned with_cause(unsigned state, Cause cause) {
  return (state & ~(unsigned)STATE_CAUSE) | (unsigned)cause << STATE_CAUSE_SHIFT;
}

static inline Cause future_cause(const Future *future) {
  return (Cause)((future->state & STATE_CAUSE) >> STATE_CAUSE_SHIFT);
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

/*
 * A pending future that only its holders can end, or NULL. It has no home. It retains `owner`,
 * which may be NULL, and which tells the ReportMaker where the future's failure is to go.
 */
INTERNAL Future *future_new_plain(Object *owner);

/* NULL for any other future. */
INTERNAL Object *future_owner(const Future *future);

/* A future that a bulk call has cancelled already, or NULL. It retains `home`. */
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

/* The same with the outcome of `done`, and with no lock held. */
INTERNAL bool future_decide_like(Future *future, Future *done, bool only_if_pending);
INTERNAL void future_publish(Future *future);

/* Decides and publishes. */
INTERNAL bool future_settle(Future *future, Status status);

/* True if this call cancelled it. With `interrupt`, a running task is also stopped. */
INTERNAL bool future_cancel_for(Future *future, bool interrupt, Cause cause);

static inline bool future_cancel(Future *future, bool interrupt) {
  return future_cancel_for(future, interrupt, CAUSE_CANCEL);
}

/*
 * Ends a pending future with that boxed result, which it takes over. True if this call decided it.
 */
INTERNAL bool future_complete(Future *future, Status status, Message *result);

/* Sets the result that goes with whatever status is decided later. `result` is boxed. */
INTERNAL void future_propose(Future *future, Message *result);

/* The result of a future that is done, or NULL. A cancelled future has none. */
INTERNAL const Message *future_result(const Future *future);

/* As status_message, for a future that is done, but it says what has caused a cancellation. */
INTERNAL const char *future_message(const Future *future);

INTERNAL bool future_has_listeners(Future *future);

/* False if the future is done already, and the listener will not be called. */
INTERNAL bool future_listen(Future *future, Listener *listener);

/* False if the listener has been called, or is about to be. */
INTERNAL bool future_unlisten(Future *future, Listener *listener);

/* Notifies a listener that is in no list, and publishes what the listener decides. */
INTERNAL void future_notify(Future *done, Listener *listener);

INTERNAL void future_listen_or_notify(Future *future, Listener *listener);

/* ---- Promises ---- */

/* The right to settle a plain future. When the last holder lets go, the future is cancelled. */
typedef struct {
  Object object;
  Future *future; /* immutable, and retained */
} Promise;

/* `owner` is as for future_new_plain. NULL when out of memory. */
INTERNAL Promise *promise_new(Object *owner);

/* For the outcome of a promise's future: an object that keeps neither of the two alive. */
INTERNAL Object *promise_weak_reference(const Future *promised);

/* The promise, with a reference. If its future has gone, one that is cancelled; or NULL. */
INTERNAL Promise *promise_from_weak_reference(Object *weak);

/* ---- Failures ---- */

/*
 * Each error that no reader has seen yet has a Failure, which the future and whoever may show the
 * error hold. Whoever shows the error dismisses the Failure. If the last holder lets go before
 * that, the error is reported. So every error is shown or reported, and never reported twice. Any
 * thread.
 */

/* The top layer's record of an error. If it `is_due`, destroying it tells the user. */
typedef struct {
  Object object;
  bool is_due;
  /* Immutable. */
  const void *group; /* see failures_report_all; may be NULL */
  bool is_urgent;    /* nobody can be expected to read the future, so the report is due at once */
  bool waits_for_group; /* a collector must not choose its moment, so failures_report_all does */
} Report;

typedef enum {
  AS_OUTCOME, /* the future fails with it */
  AS_HIDDEN,  /* another error, a cancellation or a later attempt has taken its place */
  AS_CLEANUP, /* it was raised after the task's interrupt */
  AS_RELAYED  /* `onError` has had it, and has left the telling to this task for the host */
} FailureRole;

typedef struct {
  Object object;
  /* Immutable. */
  Status status;
  FailureRole role;
  Message *result; /* boxed, or NULL */
  const void *group;

  _Atomic(Report *) report; /* whoever exchanges it for NULL shows or reports the error */
  Link link;                /* guarded by the lock of all failures, as is the flag */
  bool is_listed, is_kept;  /* it is in the list of all failures; and the list has a reference */
} Failure;

/* With no lock held. NULL if it has no memory, and has therefore reported the error already. */
typedef Report *(*ReportMaker)(Future *future, Status status, const Message *result,
                               FailureRole role);

/* Until this has been called, no Failure is made. */
INTERNAL void failures_use(ReportMaker maker);

/* For an error of that future, or of its task. `result` is boxed, or NULL. May return NULL. */
INTERNAL Failure *failure_new(Future *future, Status status, const Message *result,
                              FailureRole role);

static inline bool failure_is_shown(const Failure *failure) { return !failure->report; }

/* These two do nothing for NULL, or if either has been called before. */
INTERNAL void failure_dismiss(Failure *failure);
INTERNAL void failure_report(Failure *failure);

/* Reports what has not been shown, of that group or with NULL of all. True if there was any. */
INTERNAL bool failures_report_all(const void *group);

/* Failures, each with a reference. Zeroed when empty. Its owner does the locking. */
typedef struct {
  Failure **items;
  size_t count, capacity;
} Failures;

/* Takes a reference of its own, if there is memory. It may be called under a lock. */
INTERNAL void failures_add(Failures *failures, Failure *failure);
INTERNAL void failures_free(Failures *failures);

/* Makes the future hold the failure, and releases the caller's reference. Accepts NULL. */
INTERNAL void future_add_failure(Future *future, Failure *failure);

/*
 * One of the failures that the future holds, counted from 0, with a reference; or NULL. A future
 * that repeats another's outcome has that other's failures.
 */
INTERNAL Failure *future_failure(Future *future, size_t index);

/* The same for the failure that is the outcome of a future that is done. */
INTERNAL Failure *future_outcome_failure(Future *future);

static inline bool failure_is_outcome_of(const Failure *failure, const Future *future) {
  return failure->role == AS_OUTCOME && failure->status == future_status(future);
}

/* Dismisses and lets go of all that the future holds. */
INTERNAL void future_drop_failures(Future *future);

/* True for one caller only, which is then the one to make sure that the outcome is not lost. */
INTERNAL bool future_claim_report(Future *future);

/* Gives the future a Failure for that outcome, unless the report has been claimed. */
INTERNAL void future_note_failure(Future *future, Status status, const Message *result);

/*
 * The future's outcome has been read, or is not wanted. If it is or will be a failure, none is
 * reported.
 */
INTERNAL void future_excuse(Future *future);

/*
 * For each input of an `anyOf`, the winner first. Of a loser's failures only those of cleanup are
 * reported, unless the loser has the same origin as a winner.
 */
INTERNAL void future_note_race(Future *future, bool has_won);

#endif
