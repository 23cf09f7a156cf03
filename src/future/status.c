#include "future/status.h"

static const struct {
  const char *kind, *message;
} ENDINGS[] = {
    [STATUS_FAILED] = {"failed", "the task failed"},
    [STATUS_INTERRUPTED] = {"interrupted", "the task was interrupted"},
    [STATUS_TIME_LIMIT] = {"timeLimit", "the task ran past its timeLimit"},
    [STATUS_MEMORY_LIMIT] = {"memoryLimit", "the task ran past its worker's memoryLimit"},
    [STATUS_TRANSFER] = {"transfer", "a value cannot cross states"},
    [STATUS_REJECTED] = {"rejected", "the pool rejected the task"},
    [STATUS_NO_MEMORY] = {"failed", "not enough memory"},
    [STATUS_NO_THREAD] = {"rejected", "the system refused to start a thread for the task"},
    [STATUS_NO_WATCHDOG] = {"rejected", "the system refused to start a thread for the task"},
    [STATUS_CANCELLED] = {"cancelled", "the task was cancelled by a call to cancel"},
    [STATUS_DISCARDED] = {"cancelled", "the task was discarded by the pool's rejection handler"},
    [STATUS_REMOVED] = {"cancelled", "the task was cancelled by a call to remove"},
    [STATUS_DRAINED] = {"cancelled", "the task was cancelled by shutdownNow"},
    [STATUS_SHUT_OUT] = {"cancelled", "the task was cancelled by its pool's shutdown"},
};

const char *status_state(Status status) {
  if (status == STATUS_PENDING) return "pending";
  if (status == STATUS_RUNNING) return "running";
  if (status == STATUS_OK) return "success";
  return status_is_cancelled(status) ? "cancelled" : "failed";
}

const char *status_kind(Status status) { return ENDINGS[status].kind; }
const char *status_message(Status status) { return ENDINGS[status].message; }
