/* A record of what every pool in the process does, in bounded memory. Any thread. */
#ifndef OBSERVE_TRACE_H
#define OBSERVE_TRACE_H

#include "observe/trace_log.h"

#include <stdatomic.h>
#include <stddef.h>

INTERNAL atomic_bool trace_on;

static inline bool trace_is_on(void) {
  return atomic_load_explicit(&trace_on, memory_order_relaxed);
}

/* One stretch of a task on a worker. The strings last only for the call. */
typedef struct {
  uint64_t pool_id, worker_id;
  const char *worker_name;
  const char *task_name; /* may be NULL */
  Nanos begin, end;
  TraceRun run;
  Status status; /* STATUS_RUNNING if the task was only suspended */
} TraceSlice;

/* A task that a pool has been offered. The strings last only for the call. */
typedef struct {
  uint64_t pool_id;
  const char *pool_name;
  const char *task_name;       /* may be NULL */
  uint64_t task;               /* its address */
  Nanos due;                   /* 0 for at once */
  bool is_rejected, is_repeat; /* the latter, if its handler has offered it again */
  size_t limit_count;
  TraceTask details;
} TraceOffer;

/* These may be called just after tracing has stopped, and the last three with a pool's lock held.
 */
INTERNAL void trace_slice(const TraceSlice *slice);
INTERNAL void trace_queue_depth(uint64_t pool_id, const char *pool_name, size_t depth);
INTERNAL void trace_offer(const TraceOffer *offer);
INTERNAL void trace_pool(uint64_t pool_id, const char *pool_name, const TracePool *state);

/* Atomic. The first rises when a trace starts; the second is how many processors there were then.
 */
INTERNAL atomic_uint trace_number;
INTERNAL atomic_int trace_processors;

typedef enum {
  TRACE_OK,
  TRACE_ALREADY_ON,
  TRACE_NOT_ON,
  TRACE_NO_MEMORY,
  TRACE_CANNOT_WRITE /* errno says why */
} TraceResult;

INTERNAL TraceResult trace_start(void);

/* Writes Chrome trace JSON and stops. If the file cannot be written, tracing goes on unharmed. */
INTERNAL TraceResult trace_stop(const char *path, TraceCounts *counts);

#endif
