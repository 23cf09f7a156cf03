/* Writes a trace in Chrome's format, where a pool is a process and a worker is a thread. */
#include "observe/trace_log.h"

#include "base/map.h"
#include "platform/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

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
  if (run->cpu_time >= 0) write_microseconds(file, "tdur", run->cpu_time);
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

static void write_event(TraceWriter *writer, const TraceEvent *event) {
  FILE *file = writer->file;
  fprintf(file, "{\"pid\":%" PRIu64 ",\"tid\":%" PRIu64 ",", event->pool_id,
          event->kind >= EVENT_SUBMISSION ? 0 : event->subject);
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

bool trace_log_write(const TraceLog *log, const char *path) {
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
