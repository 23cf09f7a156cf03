/* Where a task stands, and how it ended. */
#ifndef FUTURE_STATUS_H
#define FUTURE_STATUS_H

#include "platform/compiler.h"

#include <stdbool.h>

/*
 * Every transition of a future:
 *   PENDING -> RUNNING     a worker, or the submitter, claims the task
 *   RUNNING -> PENDING     a periodic task waits for its next run; or its worker got no thread
 *   PENDING -> any end     it is cancelled, refused or drained, or it repeats another's outcome
 *   RUNNING -> an end up to CANCELLED, SHUT_OUT or DISCARDED
 *                          the run ends, is cancelled or is overdue; or its submitter is closing
 * An end is any status from OK on, and never changes.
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

#endif
