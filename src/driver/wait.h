/*
 * The one way to wait, for Lua and for C. The caller says what it waits for and who it is, and
 * translates the verdict. The thread spends the wait asleep, or giving turns to the manual pools
 * that could end the wait; or the caller yields its coroutine, and waits again when it is resumed.
 *
 * A wait wakes only when it is signalled, at its deadline, or for a Review after a change. The one
 * exception is CTRL_C_LATENCY. It calls no Lua, and leaves nothing registered unless it pauses.
 */
#ifndef DRIVER_WAIT_H
#define DRIVER_WAIT_H

#include "driver/group.h"

/*
 * How long a thread that must answer Ctrl-C sleeps at most, since the interpreter's handler wakes
 * no thread.
 */
#define CTRL_C_LATENCY (40 * MILLISECOND)

/* ---- What to wait for ---- */

/*
 * One try, which calls no Lua. If it fails and `waiter` is not NULL, it has enlisted the waiter
 * where the waiter will be signalled when another try is worthwhile.
 */
typedef bool (*Attempt)(void *argument, Waiter *waiter);

typedef struct {
  Attempt attempt; /* NULL for a sleep, which only its deadline ends */
  void *argument;
  Need need; /* leave it zero unless the deadlock search can tell who has to end the wait */
  /* May be NULL. The waiter is turning to other things, and may never make another attempt. */
  void (*set_aside)(void *argument);
} Goal;

INTERNAL Goal goal_future(Future *future);
INTERNAL Goal goal_termination(Pool *pool);
INTERNAL Goal goal_closing(Pool *pool); /* the same, or the pool is given up (control.h) */
INTERNAL Goal goal_quiescence(Pool *pool);

/* ---- Waiting ---- */

typedef struct {
  Goal goal;
  Nanos deadline;

  /* The rest may be zero. */
  bool has_time_limit; /* something else will end the wait in time */
  /*
   * Is asked before each sleep whether the waiter should give up, and must not raise. With a
   * `change_pause` it is also asked that long after a change in the pools, with `has_changed`.
   */
  bool (*must_stop)(void *argument, bool has_changed);
  void *stop_argument;
  Nanos change_pause;
  bool answers_ctrl_c;

  bool can_yield;     /* the caller can yield its run's coroutine, and come again */
  bool can_suspend;   /* and no coroutine of the user's lies between the caller and the run's */
  bool runs_in_place; /* a work-stealing worker may run the awaited task on top of the caller */
  bool gives_no_turns;

  /* Of the waiting Lua state. */
  PoolGroup *group;
  const TaskSet *completions;
  Mailbox *mailbox; /* if the caller is to be told that it needs a task of this mailbox */
  bool is_script;   /* only the group's pools can end its wait for a future or for a pool */

  Deadlock deadlock; /* from wait_take_deadlock; and the result that goes with WAIT_DEADLOCK */
} WaitPlan;

typedef enum {
  WAIT_DONE,
  WAIT_TIMED_OUT,
  WAIT_STOPPED,
  WAIT_DEADLOCK,
  WAIT_PAUSED /* Run.paused is open: the caller yields now, and repeats the call when resumed */
} WaitVerdict;

INTERNAL WaitVerdict wait_for(WaitPlan *plan);

/*
 * For a run that repeats its call after a pause: what a search has found meanwhile, for the plan.
 */
INTERNAL Deadlock wait_take_deadlock(Run *run, Goal goal);

/* For a manual pool's run that is about to yield: pauses it in a wait that is over at once. */
INTERNAL void wait_give_way(Run *run);

INTERNAL const char *deadlock_message(Deadlock deadlock);

/* ---- A task that its pool has not accepted ---- */

typedef struct {
  Task *task;
  Verdict verdict;
  StopFlag stop; /* once it is set, a wait for room submits nothing */
} Offer;

/*
 * What each kind of submitter does in its own way. Each function may raise, if the caller of
 * offer_resolve allows that.
 */
typedef struct {
  /*
   * NULL if the submitter can call no handler. True if the handler has led to a new verdict, and
   * false if it has simply returned.
   */
  bool (*call_handler)(void *submitter, Offer *offer);
  bool (*wait)(void *submitter, Goal room); /* false if it has given up */
  void (*run)(void *submitter, Task *task);
} Submitter;

typedef enum {
  OFFER_TAKEN,   /* by a pool, or by the submitter */
  OFFER_DROPPED, /* the handler has returned, or the submitter has given up waiting */
  OFFER_REFUSED  /* as the verdict says */
} OfferResult;

/* Calls the handler, waits for room, or runs the task, as the verdict says. */
INTERNAL OfferResult offer_resolve(Offer *offer, const Submitter *how, void *submitter);

/* Ends a task that was not taken. If its submitter `is_told` by an error, no scope fails for it. */
INTERNAL void offer_settle(Task *task, bool is_told);

#endif
