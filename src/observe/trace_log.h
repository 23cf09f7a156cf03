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
  EVENT_SLICE,
  EVENT_QUEUE_DEPTH,
  EVENT_REJECTION
} EventKind;

/* Followed by the bytes of its name, without a terminator, and padding. */
typedef struct {
  uint64_t pool_id, worker_id;
  Nanos at;
  int64_t amount; /* a slice's length or a queue's depth */
  uint8_t kind, status, name_length;
} TraceEvent;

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
  return sizeof *event + (event->name_length + unit - 1) / unit * unit;
}

/* False, with errno set, if the file could not be written. */
INTERNAL bool trace_log_write(const TraceLog *log, const char *path);

#endif
