/* What a trace holds, shared by its recorder and its writer: events packed one after another. */
#ifndef OBSERVE_TRACE_LOG_H
#define OBSERVE_TRACE_LOG_H

#include "future/status.h"
#include "platform/clock.h"

#include <stdalign.h>
#include <stddef.h>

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
  uint64_t task;  /* its address */
  Nanos cpu_time; /* -1 if unknown */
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

/* False, with errno set, if the file could not be written. */
INTERNAL bool trace_log_write(const TraceLog *log, const char *path);

#endif
