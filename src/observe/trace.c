#include "observe/trace.h"

#include "platform/memory.h"
#include "platform/process.h"
#include "platform/sync.h"
#include "platform/thread.h"
#include "platform/virtual.h"

#include <errno.h>
#include <string.h>

/* Taken in one piece, so that recording never allocates under a pool's lock. */
#define LOG_BYTES ((size_t)32 << 20)
#define NAME_LIMIT 200
#define NAMED_SLOTS 256

INTERNAL_VARIABLE atomic_bool trace_on;
INTERNAL_VARIABLE atomic_uint trace_number;
INTERNAL_VARIABLE atomic_int trace_processors;

/* The innermost lock: nothing else is locked, allocated or written to a file while it is held. */
static Mutex recorder_lock;

/* Guarded by `lock`. Bytes below `log.used` never change, so the writer reads them unlocked. */
static struct {
  TraceLog log;    /* `bytes` is NULL while tracing is off */
  uint32_t system; /* the virtual_id of the thread that began the trace */
  bool writing;    /* a trace_stop is under way, and it alone may free the log */
  /* Ids whose names are in the log. A collision only records a name again. */
  uint64_t named_pools[NAMED_SLOTS], named_workers[NAMED_SLOTS];
} recorder;

/* Once one event has been dropped so are all later ones, which leaves a trace without holes. */
static bool append_event(TraceEvent event, const void *details, const char *name, size_t length) {
  TraceLog *log = &recorder.log;
  event.name_length = (uint8_t)(length < NAME_LIMIT ? length : NAME_LIMIT);
  if (log->counts.dropped > 0 || trace_event_size(&event) > LOG_BYTES - log->used) return false;
  memcpy(log->bytes + log->used, &event, sizeof event);
  if (details) memcpy(log->bytes + log->used + sizeof event, details, event.details_size);
  memcpy(log->bytes + log->used + sizeof event + event.details_size, name, event.name_length);
  log->used += trace_event_size(&event);
  return true;
}

static bool introduce(uint64_t *named, uint64_t id, TraceEvent event, const char *name,
                      size_t length) {
  if (named[id % NAMED_SLOTS] == id) return true;
  named[id % NAMED_SLOTS] = id;
  return append_event(event, NULL, name, length);
}

static bool introduce_pool(uint64_t id, const char *name, size_t length) {
  TraceEvent event = {.kind = EVENT_POOL_NAME, .pool_id = id};
  return introduce(recorder.named_pools, id, event, name, length);
}

/* A worker's name is its pool's, a dash and a number. */
static bool introduce_worker(const TraceSlice *slice) {
  const char *name = slice->worker_name, *dash = strrchr(name, '-');
  TraceEvent event = {
      .kind = EVENT_WORKER_NAME, .pool_id = slice->pool_id, .subject = slice->worker_id};
  return introduce_pool(slice->pool_id, name, dash ? (size_t)(dash - name) : strlen(name)) &&
         introduce(recorder.named_workers, slice->worker_id, event, name, strlen(name));
}

/*
 * With the lock held. False if the calling thread's events do not belong in the trace. In a trace
 * of the real clock, each simulation's time 0 is put at the trace's start.
 */
static bool find_offset(Nanos *offset) {
  uint32_t system = virtual_id();
  *offset = system == recorder.system ? 0 : recorder.log.origin;
  return recorder.log.bytes && (system == recorder.system || recorder.system == 0);
}

static void count(bool recorded) {
  recorder.log.counts.events += recorded;
  recorder.log.counts.dropped += !recorded;
}

void trace_slice(const TraceSlice *slice) {
  const char *name = slice->task_name ? slice->task_name : "task";
  TraceEvent event = {.kind = EVENT_SLICE,
                      .status = (uint8_t)slice->status,
                      .pool_id = slice->pool_id,
                      .subject = slice->worker_id,
                      .details_size = sizeof slice->run};
  size_t length = strlen(name);
  Nanos offset;
  mutex_lock(&recorder_lock, LOCK_LEAF);
  if (find_offset(&offset) && nanos_add(slice->end, offset) >= recorder.log.origin) {
    event.at = nanos_max(nanos_add(slice->begin, offset), recorder.log.origin);
    event.amount = nanos_add(slice->end, offset) - event.at;
    count(introduce_worker(slice) && append_event(event, &slice->run, name, length));
  }
  mutex_unlock(&recorder_lock);
}

/* A pool's state, like its name, only describes the events, and is not counted among them. */
static void record_for_pool(TraceEvent event, const char *pool_name, const void *details,
                            const char *name) {
  Nanos offset;
  mutex_lock(&recorder_lock, LOCK_LEAF);
  if (find_offset(&offset)) {
    event.at = nanos_add(clock_now(), offset);
    bool is_recorded = introduce_pool(event.pool_id, pool_name, strlen(pool_name)) &&
                       append_event(event, details, name, strlen(name));
    if (event.kind != EVENT_POOL_STATE) count(is_recorded);
  }
  mutex_unlock(&recorder_lock);
}

void trace_queue_depth(uint64_t pool_id, const char *pool_name, size_t depth) {
  TraceEvent event = {.kind = EVENT_QUEUE_DEPTH, .pool_id = pool_id, .amount = (int64_t)depth};
  record_for_pool(event, pool_name, NULL, "");
}

void trace_offer(const TraceOffer *offer) {
  const TraceTask *details = &offer->details;
  size_t size = offsetof(TraceTask, limits) + offer->limit_count * sizeof details->limits[0];
  bool has_details = details->priority != 0 || details->key || offer->limit_count > 0;
  TraceEvent event = {.kind = offer->is_rejected ? EVENT_REJECTION : EVENT_SUBMISSION,
                      .pool_id = offer->pool_id,
                      .subject = offer->task,
                      .amount = offer->due ? nanos_max(offer->due - clock_now(), 0) : 0,
                      .status = offer->is_repeat,
                      .details_size = has_details ? (uint16_t)size : 0};
  record_for_pool(event, offer->pool_name, details, offer->task_name ? offer->task_name : "");
}

void trace_pool(uint64_t pool_id, const char *pool_name, const TracePool *state) {
  TraceEvent event = {.kind = EVENT_POOL_STATE, .pool_id = pool_id, .details_size = sizeof *state};
  record_for_pool(event, pool_name, state, "");
}

/* The thread that held the lock, or was writing, did not come along. */
static void enter_child(void) {
  atomic_store(&recorder_lock.word, MUTEX_FREE);
  recorder.writing = false;
}

TraceResult trace_start(void) {
  process_on_fork(enter_child);
  trace_processors = processors_available();
  char *bytes = memory_alloc(LOG_BYTES);
  if (!bytes) return TRACE_NO_MEMORY;
  mutex_lock(&recorder_lock, LOCK_LEAF);
  bool was_on = recorder.log.bytes != NULL;
  if (!was_on) {
    memset(&recorder, 0, sizeof recorder);
    recorder.log = (TraceLog){.bytes = bytes, .origin = clock_now()};
    recorder.system = virtual_id();
    trace_number++;
    trace_on = true;
  }
  mutex_unlock(&recorder_lock);
  if (was_on) memory_free(bytes);
  return was_on ? TRACE_ALREADY_ON : TRACE_OK;
}

static bool begin_writing(TraceLog *snapshot) {
  mutex_lock(&recorder_lock, LOCK_LEAF);
  bool may_write = recorder.log.bytes && !recorder.writing;
  if (may_write) recorder.writing = true;
  *snapshot = recorder.log;
  mutex_unlock(&recorder_lock);
  return may_write;
}

static void end_writing(bool written) {
  mutex_lock(&recorder_lock, LOCK_LEAF);
  recorder.writing = false;
  if (written) {
    recorder.log.bytes = NULL;
    trace_on = false;
  }
  mutex_unlock(&recorder_lock);
}

TraceResult trace_stop(const char *path, TraceCounts *counts) {
  TraceLog log;
  if (!begin_writing(&log)) return TRACE_NOT_ON;
  bool written = trace_log_write(&log, path);
  int reason = errno;
  end_writing(written);
  if (written) memory_free(log.bytes);
  *counts = log.counts;
  errno = reason;
  return written ? TRACE_OK : TRACE_CANNOT_WRITE;
}
