/* Writes a trace in Chrome's format, where a pool is a process and a worker is a thread. */
#include "observe/trace_log.h"

#include "platform/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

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
  const unsigned char *text = (const unsigned char *)(event + 1);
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

static void write_slice(FILE *file, const TraceEvent *event) {
  write_microseconds(file, "dur", event->amount);
  write_name(file, event);
  fprintf(file, ",\"ph\":\"X\",\"args\":{\"outcome\":\"%s\"}", outcome_of((Status)event->status));
}

static void write_event(FILE *file, const TraceEvent *event, Nanos origin) {
  fprintf(file, "{\"pid\":%" PRIu64 ",\"tid\":%" PRIu64 ",", event->pool_id, event->worker_id);
  write_microseconds(file, "ts", nanos_max(event->at - origin, 0));
  switch ((EventKind)event->kind) {
  case EVENT_POOL_NAME:
  case EVENT_WORKER_NAME: write_track_name(file, event); break;
  case EVENT_SLICE: write_slice(file, event); break;
  case EVENT_QUEUE_DEPTH:
    fprintf(file, "\"ph\":\"C\",\"name\":\"queue\",\"args\":{\"depth\":%" PRId64 "}",
            event->amount);
    break;
  case EVENT_REJECTION: fputs("\"ph\":\"i\",\"s\":\"p\",\"name\":\"rejected\"", file); break;
  }
  fputc('}', file);
}

static void write_log(FILE *file, const TraceLog *log) {
  fprintf(file, "{\"otherData\":{\"events\":%zu,\"droppedEvents\":%zu},\"traceEvents\":[",
          log->counts.events, log->counts.dropped);
  for (size_t offset = 0; offset < log->used && !ferror(file);) {
    const TraceEvent *event = (const void *)(log->bytes + offset);
    fputs(offset > 0 ? ",\n" : "\n", file);
    write_event(file, event, log->origin);
    offset += trace_event_size(event);
  }
  fputs("\n]}\n", file);
}

bool trace_log_write(const TraceLog *log, const char *path) {
  FILE *file = stream_create(path);
  if (!file) return false;
  write_log(file, log);
  bool failed = ferror(file);
  int reason = errno;
  if (fclose(file) != 0) return false;
  errno = reason;
  return !failed;
}
