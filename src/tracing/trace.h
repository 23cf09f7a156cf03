/* Recording what pools do, and writing the record out. */
#ifndef TRACING_TRACE_H
#define TRACING_TRACE_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stddef.h>

#include "futures/future.h"
#include "platform/clock.h"

/* ---- The log of events ---- */

/* What a trace holds, shared by its recorder and its writer: events packed one after another. */

typedef enum {
  EVENT_POOL_NAME,
  EVENT_WORKER_NAME,
  EVENT_POOL_STATE, /* its details are a TracePool */
  EVENT_SLICE,      /* a TraceRun */
  EVENT_QUEUE_DEPTH,
  EVENT_SUBMISSION, /* nothing, or a TraceTask as far as its last limit */
  EVENT_REJECTION   /* likewise */
} EventKind;

/* Followed by its details, then by the bytes of its name, without a terminator, and padding. */
typedef struct {
  uint64_t pool_id;
  uint64_t subject; /* a worker's id; for a submission or a rejection, the task's address */
  Nanos at;
  int64_t amount; /* a slice's length, a queue's depth, or how long after a submission it is due */
  uint8_t kind, name_length;
  uint8_t status; /* of a slice; for a rejection, whether the task has been submitted before */
  uint16_t details_size;
} TraceEvent;

/* It has no padding, so two can be compared as bytes. */
typedef struct {
  int64_t workers, core, max;
  int64_t capacity; /* -1 if unbounded */
  Nanos keep_alive;
  int32_t processors;
  uint8_t order, rejection; /* in the order of Order and of Rejection, in scheduler/pool.h */
  bool core_times_out, grows_first;
} TracePool;

typedef struct {
  uint64_t task;   /* its address */
  Nanos cpu_start; /* the thread's processor time before the run; -1 if unknown */
  Nanos cpu_time;
} TraceRun;

#define MOST_TRACED_LIMITS 8

typedef struct {
  double priority;
  uint64_t key; /* a hash, or 0 for none */
  struct {
    uint64_t id, most;
    Nanos interval;             /* 0 unless it is a rate */
  } limits[MOST_TRACED_LIMITS]; /* the innermost first */
} TraceTask;

typedef struct {
  size_t events, dropped;
} TraceCounts;

typedef struct {
  char *bytes;
  size_t used;
  Nanos origin;
  TraceCounts counts;
} TraceLog;

static inline size_t trace_event_size(const TraceEvent *event) {
  size_t unit = alignof(TraceEvent);
  return sizeof *event + event->details_size + (event->name_length + unit - 1) / unit * unit;
}

/* ---- Recording ---- */

/* A record of what every pool in the process does, in bounded memory. Any thread. */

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
  bool is_rejected, is_repeat; /* `is_repeat` if its handler has offered it again */
  size_t limit_count;
  TraceTask details;
} TraceOffer;

/*
 * These may be called just after tracing has stopped, and the last three with a pool's lock held.
 */
INTERNAL void trace_slice(const TraceSlice *slice);
INTERNAL void trace_queue_depth(uint64_t pool_id, const char *pool_name, size_t depth);
INTERNAL void trace_offer(const TraceOffer *offer);
INTERNAL void trace_pool(uint64_t pool_id, const char *pool_name, const TracePool *state);

/* Atomic. trace_number rises when a trace starts, and trace_processors is set at that time. */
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
