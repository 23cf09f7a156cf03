/*
 * A group of futures with an end: the first failure cancels and stops the rest, and the owner can
 * wait until none of them runs any more. Any thread that holds a reference.
 */
#ifndef FUTURES_SCOPE_H
#define FUTURES_SCOPE_H

#include "futures/future.h"

typedef struct Scope Scope;

/*
 * Retains its arguments. `outer` also waits for and stops this scope's members, but does not fail
 * with them. The scope times out when `timer` succeeds. Those two may be NULL, as may the result.
 */
INTERNAL Scope *scope_new(Object *home, Scope *outer, Future *timer);

/* Makes the future a member; or cancels it, if the scope has been stopped. False without memory. */
INTERNAL bool scope_adopt(Scope *scope, Future *future);

/* A member's execution, which may outlast its future. */
typedef struct {
  Link link; /* in the outermost scope's list and under its lock, until it has been interrupted */
  Scope *scope;
  Future *future;
} ScopeRun;

/* Between these two, the caller keeps the future, and the future keeps the scope. */
INTERNAL void scope_enter_run(Scope *scope, ScopeRun *run, Future *future);
INTERNAL void scope_leave_run(ScopeRun *run);

/* Cancels and interrupts the members, and every later one. */
INTERNAL void scope_stop(Scope *scope);

/* Sets `*awaited` to the next future to wait for, retained; or to NULL if nothing is left. */
INTERNAL bool scope_next_awaited(Scope *scope, Future **awaited);

typedef struct {
  bool has_timed_out;
  Status status;         /* of the first failure; else STATUS_OK */
  const Message *result; /* lasts as long as the scope; may be NULL */
  bool was_reported;     /* an earlier call has returned this timeout or failure */
} ScopeOutcome;

/* A scope that an outer scope has stopped has that scope's outcome. */
INTERNAL ScopeOutcome scope_report(Scope *scope);

INTERNAL void scope_close(Scope *scope);

/* Whether it, or an outer scope, has been closed. */
INTERNAL bool scope_is_closed(const Scope *scope);

#endif
