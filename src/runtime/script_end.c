#include "runtime/script_end.h"

#include "driver/closing.h"
#include "platform/stream.h"
#include "runtime/ctrl_c.h"
#include "scheduler/stats.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#define QUIET_WAIT SECOND
#define MOST_POOLS_NAMED 3

typedef struct {
  char text[1024];
  size_t length;
  int pools;
} Notice;

/* Names are the user's text, and must not break the line or command the terminal. */
static void append(Notice *notice, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(notice->text + notice->length, sizeof notice->text - notice->length, format, arguments);
  va_end(arguments);
  for (char *at; *(at = &notice->text[notice->length]); notice->length++)
    if (iscntrl((unsigned char)*at)) *at = '?';
}

static void describe_open_pool(Pool *pool, Notice *notice) {
  if (pool->config.daemon) return;
  PoolStats stats = pool_stats(pool);
  size_t running = (size_t)(stats.tasks - stats.completed) - stats.queued;
  if (running + stats.queued == 0 || ++notice->pools > MOST_POOLS_NAMED) return;
  append(notice, "%s%zu running and %zu %s task%s of '%s'", notice->pools > 1 ? ", " : "", running,
         stats.queued, pool_schedules(pool) ? "scheduled" : "queued",
         running + stats.queued == 1 ? "" : "s", pool->config.name);
}

static void say_what_is_awaited(PoolGroup *group, const void *embedding) {
  if (!stream_is_terminal(stderr)) return;
  Notice notice = {0};
  append(&notice, "executors: the script has ended, and is waiting for ");
  for (Pool *pool = NULL; (pool = group_next_pool(group, pool));) describe_open_pool(pool, &notice);
  if (notice.pools == 0) append(&notice, "its workers to close their states");
  if (notice.pools > MOST_POOLS_NAMED)
    append(&notice, ", and those of %d more", notice.pools - MOST_POOLS_NAMED);
  embedding_report(embedding, notice.text);
}

void script_end_close_pools(const Context *context) {
  Reminder reminder = {clock_after(QUIET_WAIT), say_what_is_awaited, context->embedding};
  group_close(context->group, ctrl_c_is_unhandled(context), &reminder);
}
