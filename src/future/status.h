/* Where a task stands, and how it ended. */
#ifndef FUTURE_STATUS_H
#define FUTURE_STATUS_H

#include <stdbool.h>

/* PENDING -> RUNNING -> any later one, or PENDING -> any later one. A periodic task goes back. */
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
  STATUS_NO_THREAD,

  STATUS_CANCELLED,
  STATUS_DISCARDED,
  STATUS_REMOVED,
  STATUS_DRAINED, /* by shutdownNow; the only end that keeps the task's values */
  STATUS_SHUT_OUT
} Status;

static inline bool status_is_done(Status status) { return status >= STATUS_OK; }
static inline bool status_is_cancelled(Status status) { return status >= STATUS_CANCELLED; }

static inline bool status_may_become(Status from, Status to) {
  return from == to || !status_is_done(from);
}

/* "pending", "running", "success", "failed" or "cancelled". */
const char *status_state(Status status);

/* The `kind` and the default `message` of the error for a task that did not succeed. */
const char *status_kind(Status status);
const char *status_message(Status status);

#endif
