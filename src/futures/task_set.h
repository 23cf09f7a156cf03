/*
 * A task set holds unfinished futures, so that they can be cancelled or waited for together. A
 * view, a scope, the batch of a bulk call, a hand-over of forkJoin and what a state's `poll` waits
 * for are all task sets. They differ in their stop rule, and in whether their members have tags.
 * Any thread that holds a reference may call these.
 */
#ifndef FUTURES_TASK_SET_H
#define FUTURES_TASK_SET_H

#include "futures/future.h"

typedef struct TaskSet TaskSet;

/* One future's place in one set. */
typedef struct Membership Membership;

/* Which outcome of a member stops the set. */
typedef enum {
  STOP_NEVER,
  STOP_AT_SUCCESS,
  STOP_AT_OTHER_END,
  STOP_AT_FAILURE /* a cancellation is no failure; this rule makes the set a scope */
} StopRule;

/* The members of the new set also join `outer`, which may be NULL. NULL when out of memory. */
INTERNAL TaskSet *task_set_new(StopRule rule, TaskSet *outer);

/*
 * A batch has the tasks of one bulk call. Like a scope, it keeps each member until the member's
 * execution has ended, and takes the members' failures. But it does not wait for a stuck execution.
 */
INTERNAL TaskSet *batch_new(StopRule rule);

/* ---- Adding ---- */

typedef enum {
  JOIN_PLAINLY = 0,
  JOIN_LIGHTLY = 1, /* the set does not listen, and drops the future later; so it must be small */
  JOIN_SCOPES_ONLY = 2, /* for a future that has inherited a scope; task_set_list leaves it out */
  JOIN_HARMLESSLY = 4   /* may be added to another: the future's end stops no set */
} Joining;

/* Adds the future to the set and its outer sets. A stopped set cancels it. False without memory. */
INTERNAL bool task_set_add(TaskSet *set, Future *future, unsigned joining);

/* ---- Looking, cancelling and stopping ---- */

/* The unfinished members, oldest first; or NULL when out of memory. */
INTERNAL FutureList *task_set_list(TaskSet *set);

/* A number that rises after each addition. */
INTERNAL unsigned task_set_additions(const TaskSet *set);

/* The newest member that joined lightly, with a reference, if the set still has it; or NULL. */
INTERNAL Future *task_set_newest_light(TaskSet *set);

/* The newest other member that `accepts`, which is called under a lock. Retained, or NULL. */
INTERNAL Future *task_set_find(TaskSet *set, bool (*accepts)(Future *member));

/* Cancels the present members, and returns how many; or -1 when out of memory. */
static inline ptrdiff_t task_set_cancel(TaskSet *set, bool interrupt, Cause cause) {
  return future_list_cancel(task_set_list(set), interrupt, cause);
}

/* Cancels and interrupts the members, and every later one. It needs no memory. */
INTERNAL void task_set_stop(TaskSet *set, Cause cause);

/*
 * Sets that one execution owns form a stack, which is linked through the sets. Whoever holds the
 * stack guards the links, and has a reference to each set.
 */
INTERNAL bool task_set_is_owned(const TaskSet *set);
INTERNAL void task_set_push(TaskSet **stack, TaskSet *set);

/* With the stack's reference, or NULL. With `only_if_stopped`, an open set stays on top. */
INTERNAL TaskSet *task_set_pop(TaskSet **stack, bool only_if_stopped);

/* ---- Tags ---- */

/* A member may have a tag, which arrives when the member leaves. Only one thread takes tags. */

#define TAG_NONE 0

/*
 * Adds the future to a set that has no outer set. NULL when out of memory. The result is good for
 * task_set_withdraw until its tag has been taken, or the set has been closed.
 */
INTERNAL Membership *task_set_watch(TaskSet *set, Future *future, int64_t tag);

/* For a member with a tag, after a rejection handler has moved that member to another pool. */
INTERNAL void task_set_note_move(TaskSet *set, Future *future);

/* For the taker: the member leaves the set, and its tag will not arrive. */
INTERNAL void task_set_withdraw(TaskSet *set, Membership *member);

/* Lets a tag arrive that has no future. False when out of memory. */
INTERNAL bool task_set_post(TaskSet *set, int64_t tag);

/* The oldest tag that has arrived, or TAG_NONE. Makes no system call when there is none. */
INTERNAL int64_t task_set_take(TaskSet *set);

/* A future that finishes once there is a tag to take. NULL when out of memory. */
INTERNAL Future *task_set_gate(TaskSet *set);
INTERNAL bool task_set_has_gate(const TaskSet *set, const Future *future);

/* Says whether the taker has other work, which wakes the taker's event loop just as a tag does. */
INTERNAL void task_set_note_other_work(TaskSet *set, bool has_other_work);

/* A descriptor that is readable while the taker has work, or minus an errno value. */
INTERNAL int task_set_descriptor(TaskSet *set);

/* `wake` is called on any thread, with no lock held, when the taker has work and had none. */
INTERNAL void task_set_on_arrival(TaskSet *set, void (*wake)(void *), void *argument);

/* In a forked child, for a new set: takes over the descriptor and `wake` of the parent's set. */
INTERNAL void task_set_inherit_doorbell(TaskSet *set, const TaskSet *parents);

/* Withdraws every member. Once this returns, `wake` is not running and will not be called. */
INTERNAL void task_set_close(TaskSet *set);

/* ---- The end of a scope or a batch ---- */

/*
 * Sets `*awaited` to the next future to wait for, retained; or to NULL if no member is left. False
 * when out of memory.
 */
INTERNAL bool task_set_next_awaited(TaskSet *set, Future **awaited);

INTERNAL bool task_set_is_empty(TaskSet *set);

/* Whether the future is a gate that task_set_next_awaited has given. */
INTERNAL bool task_set_gate_awaits_ends(const Future *future);

/*
 * The oldest failure of a member that has left, with a reference, unless that failure has been
 * shown; or NULL. The set lets go of the failure.
 */
INTERNAL Failure *task_set_take_failure(TaskSet *set);

/* Lets the set take the failures of a future that is no member, as it does those of its members. */
INTERNAL void task_set_keep_failures(TaskSet *set, Future *future);

/* ---- Scopes ---- */

/*
 * A scope keeps each member until the member's execution has ended, which may be after a
 * cancellation. An outer scope waits for and stops an inner scope's members, but does not fail with
 * them.
 */

/* Makes a new set a scope, which times out when `timer` succeeds. `timer` may be NULL. */
INTERNAL void scope_open(TaskSet *set, Object *home, Future *timer);

typedef struct {
  bool has_timed_out;
  Status status;         /* of the first failure; else STATUS_OK */
  const Message *result; /* lasts as long as the scope; may be NULL */
  Failure *failure;      /* likewise */
  bool was_reported;     /* an earlier call has returned this timeout or failure */
} ScopeOutcome;

/*
 * For a caller that will show the outcome. A scope that an outer scope has stopped has the outer
 * scope's outcome.
 */
INTERNAL ScopeOutcome scope_report(TaskSet *scope);

INTERNAL void scope_close(TaskSet *scope);

/* Whether the scope, which may be NULL, or an outer scope has been closed. */
INTERNAL bool scope_is_closed(const TaskSet *scope);

#endif
