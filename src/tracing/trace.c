#include "tracing/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/map.h"
#include "platform/clock.h"
#include "platform/memory.h"
#include "platform/process.h"
#include "platform/stream.h"
#include "platform/sync.h"
#include "platform/thread.h"

/* ---- The log of events ---- */

/*
 * This part writes a trace in Chrome's format, where a pool is a process and a worker is a thread.
 */

/* Tasks are numbered in the order of submission, since a later task may have the same address. */
typedef struct {
  FILE *file;
  Nanos origin;
  Map numbers; /* a task's address -> its number */
  uint64_t last_number;
  bool lacks_memory;
} TraceWriter;

/* The length of the well-formed UTF-8 sequence at `text`, or 0. */
static size_t sequence_length(const unsigned char *text, size_t available) {
  unsigned lead = text[0];
  if (lead < 0x80) return 1;
  size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (lead < 0xC2 || lead > 0xF4 || length > available) return 0;
  /* These bounds leave out overlong forms, surrogates and anything past U+10FFFF. */
  unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (text[1] < low || text[1] > high) return 0;
  for (size_t i = 2; i < length; i++)
    if ((text[i] & 0xC0) != 0x80) return 0;
  return length;
}

static void write_name(FILE *file, const TraceEvent *event) {
  const unsigned char *text = (const unsigned char *)(event + 1) + event->details_size;
  fputs("\"name\":\"", file);
  for (size_t i = 0, length; i < event->name_length; i += length ? length : 1) {
    length = sequence_length(text + i, event->name_length - i);
    if (length == 0)
      fputs("\\ufffd", file);
    else if (text[i] < ' ' || text[i] == '"' || text[i] == '\\')
      fprintf(file, "\\u%04x", text[i]);
    else
      fwrite(text + i, 1, length, file);
  }
  fputc('"', file);
}

/* Not with %f, whose decimal point follows the locale. */
static void write_microseconds(FILE *file, const char *key, Nanos nanos) {
  fprintf(file, "\"%s\":%" PRId64 ".%03d,", key, nanos / MICROSECOND, (int)(nanos % MICROSECOND));
}

static void write_track_name(FILE *file, const TraceEvent *event) {
  const char *track = event->kind == EVENT_POOL_NAME ? "process" : "thread";
  fprintf(file, "\"ph\":\"M\",\"name\":\"%s_name\",\"args\":{", track);
  write_name(file, event);
  fputc('}', file);
}

static const char *outcome_of(Status status) {
  if (status == STATUS_OK) return "success";
  return status_is_done(status) ? status_kind(status) : "suspended";
}

static void write_slice(TraceWriter *writer, const TraceEvent *event) {
  FILE *file = writer->file;
  const TraceRun *run = (const void *)(event + 1);
  uint64_t number = map_get(&writer->numbers, run->task);
  write_microseconds(file, "dur", event->amount);
  if (run->cpu_start >= 0) write_microseconds(file, "tts", run->cpu_start);
  if (run->cpu_start >= 0) write_microseconds(file, "tdur", run->cpu_time);
  write_name(file, event);
  fprintf(file, ",\"ph\":\"X\",\"args\":{\"outcome\":\"%s\"", outcome_of((Status)event->status));
  if (number) fprintf(file, ",\"task\":%" PRIu64, number);
  fputc('}', file);
}

/* Whatever the locale has for a decimal point becomes a point. */
static void write_priority(FILE *file, double priority) {
  char text[48];
  snprintf(text, sizeof text, "%.17g", fmax(fmin(priority, 1e308), -1e308));
  fputs("\"priority\":", file);
  for (const char *at = text; *at; at++) {
    bool is_mark = !strchr("+-e0123456789", *at);
    if (!is_mark || (at[1] >= '0' && at[1] <= '9')) fputc(is_mark ? '.' : *at, file);
  }
  fputc(',', file);
}

static void write_task_details(FILE *file, const TraceEvent *event) {
  const TraceTask *task = (const void *)(event + 1);
  size_t count = (event->details_size - offsetof(TraceTask, limits)) / sizeof task->limits[0];
  if (task->priority != 0) write_priority(file, task->priority);
  if (task->key) fprintf(file, "\"key\":\"%" PRIx64 "\",", task->key);
  for (size_t i = 0; i < count; i++) {
    fputs(i == 0 ? "\"limits\":[{" : ",{", file);
    if (task->limits[i].interval)
      write_microseconds(file, "interval", task->limits[i].interval);
    else
      fprintf(file, "\"maxConcurrent\":%" PRIu64 ",", task->limits[i].most);
    fprintf(file, "\"id\":%" PRIu64 "}%s", task->limits[i].id, i + 1 == count ? "]," : "");
  }
}

static void write_offer(TraceWriter *writer, const TraceEvent *event) {
  FILE *file = writer->file;
  if (!event->status) map_remove(&writer->numbers, event->subject);
  if (!map_get(&writer->numbers, event->subject))
    writer->lacks_memory |= !map_add(&writer->numbers, event->subject, ++writer->last_number);
  fputs(event->kind == EVENT_REJECTION
            ? "\"ph\":\"i\",\"s\":\"p\",\"name\":\"rejected\",\"args\":{"
            : "\"ph\":\"i\",\"s\":\"t\",\"name\":\"submitted\",\"args\":{",
        file);
  if (event->amount) write_microseconds(file, "delay", event->amount);
  if (event->details_size) write_task_details(file, event);
  if (event->name_length) write_name(file, event);
  fprintf(file, "%s\"task\":%" PRIu64 "}", event->name_length ? "," : "",
          map_get(&writer->numbers, event->subject));
}

static void write_pool_state(FILE *file, const TracePool *pool) {
  static const char *const ORDERS[] = {"fifo", "priority", "scheduled", "stealing"};
  static const char *const HANDLERS[] = {"abort",         "callerRuns", "discard",
                                         "discardOldest", "block",      "function"};
  fputs("\"ph\":\"M\",\"name\":\"pool\",\"args\":{", file);
  write_microseconds(file, "keepAlive", pool->keep_alive);
  if (pool->capacity >= 0) fprintf(file, "\"capacity\":%" PRId64 ",", pool->capacity);
  fprintf(file,
          "\"workers\":%" PRId64 ",\"core\":%" PRId64 ",\"max\":%" PRId64 ",\"order\":\"%s\","
          "\"handler\":\"%s\",\"coreTimesOut\":%s,\"growFirst\":%s,\"processors\":%d}",
          pool->workers, pool->core, pool->max, ORDERS[pool->order], HANDLERS[pool->rejection],
          pool->core_times_out ? "true" : "false", pool->grows_first ? "true" : "false",
          (int)pool->processors);
}

/*
 * No worker has this number. Perfetto would take 0 for the pool's number, which a worker may have.
 */
#define POOLS_OWN_TRACK ((uint64_t)INT32_MAX)

static void write_event(TraceWriter *writer, const TraceEvent *event) {
  FILE *file = writer->file;
  fprintf(file, "{\"pid\":%" PRIu64 ",\"tid\":%" PRIu64 ",", event->pool_id,
          event->kind >= EVENT_SUBMISSION ? POOLS_OWN_TRACK : event->subject);
  write_microseconds(file, "ts", nanos_max(event->at - writer->origin, 0));
  switch ((EventKind)event->kind) {
  case EVENT_POOL_NAME:
  case EVENT_WORKER_NAME: write_track_name(file, event); break;
  case EVENT_POOL_STATE: write_pool_state(file, (const void *)(event + 1)); break;
  case EVENT_SLICE: write_slice(writer, event); break;
  case EVENT_QUEUE_DEPTH:
    fprintf(file, "\"ph\":\"C\",\"name\":\"queue\",\"args\":{\"depth\":%" PRId64 "}",
            event->amount);
    break;
  case EVENT_SUBMISSION:
  case EVENT_REJECTION: write_offer(writer, event); break;
  }
  fputc('}', file);
}

static void write_log(TraceWriter *writer, const TraceLog *log) {
  FILE *file = writer->file;
  fprintf(file, "{\"otherData\":{\"events\":%zu,\"droppedEvents\":%zu},\"traceEvents\":[",
          log->counts.events, log->counts.dropped);
  for (size_t offset = 0; offset < log->used && !ferror(file);) {
    const TraceEvent *event = (const void *)(log->bytes + offset);
    fputs(offset > 0 ? ",\n" : "\n", file);
    write_event(writer, event);
    offset += trace_event_size(event);
  }
  fputs("\n]}\n", file);
}

/* False, with errno set, if the file could not be written. */
static bool trace_log_write(const TraceLog *log, const char *path) {
  TraceWriter writer = {.file = stream_create(path), .origin = log->origin};
  if (!writer.file) return false;
  write_log(&writer, log);
  bool failed = ferror(writer.file) || writer.lacks_memory;
  int reason = writer.lacks_memory ? ENOMEM : errno;
  map_clear(&writer.numbers);
  if (fclose(writer.file) != 0) return false;
  errno = reason;
  return !failed;
}

/* ---- Recording ---- */

/* Taken in one piece, so that recording never allocates under a pool's lock. */
#define LOG_BYTES ((size_t)32 << 20)
#define NAME_LIMIT 200
#define NAMED_SLOTS 256

INTERNAL_VARIABLE atomic_bool trace_on;
INTERNAL_VARIABLE atomic_uint trace_number;
INTERNAL_VARIABLE atomic_int trace_processors;

/* The innermost lock: nothing else is locked, allocated or written to a file while it is held. */
static Mutex recorder_lock;

/*
 * Guarded by recorder_lock. Bytes below `log.used` never change, so the writer reads them unlocked.
 */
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

/* The thread that held the lock, or was writing, does not exist in a forked child. */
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
