#include "worker/ctrl_c.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "driver/pools.h"
#include "platform/signals.h"
#include "platform/stream.h"
#include "scheduler/control.h"
#include "scheduler/inspect.h"

/* ---- Ctrl-C ---- */

void ctrl_c_watch(lua_State *L, Context *context) {
  if (!context->is_host || context->embedding) return;
  lua_pushglobaltable(L);
  lua_pushliteral(L, "arg");
  bool has_arg = lua_rawget(L, -2) == LUA_TTABLE;
  lua_pop(L, 2);
  if (!has_arg || !signals_count_ctrl_c() || execution_of(context)->ctrl_c.is_watched) return;
  execution_of(context)->ctrl_c.is_watched = true;
  execution_of(context)->ctrl_c.handled += signals_ctrl_c_count();
}

/* The interpreter's hook fires at the next call, return, line or instruction. */
bool ctrl_c_is_on_its_way(const Context *context) {
  lua_State *main = context->main_thread;
  int mask = lua_gethookmask(main);
  return mask & LUA_MASKCALL && mask & LUA_MASKCOUNT && lua_gethookcount(main) == 1;
}

unsigned ctrl_c_count(const Context *context) {
  unsigned signals = execution_of(context)->ctrl_c.is_watched ? signals_ctrl_c_count() : 0;
  return execution_of(context)->ctrl_c.raised_in_waits + signals -
         (signals && ctrl_c_is_on_its_way(context));
}

static int do_nothing(lua_State *L) {
  (void)L;
  return 0;
}

/* If the call returns, the hook was a debugger's. */
void ctrl_c_check(lua_State *L, Context *context) {
  lua_State *main = context->main_thread;
  if (!ctrl_c_is_on_its_way(context)) return;
  if (L != main) lua_sethook(L, lua_gethook(main), lua_gethookmask(main), 1);
  execution_of(context)->ctrl_c.raised_in_waits++;
  lua_pushcfunction(L, do_nothing);
  lua_call(L, 0, 0);
  execution_of(context)->ctrl_c.raised_in_waits--;
}

/*
 * The interpreter calls the script from a C function. When an error ends the script, that function
 * calls the script's __close handlers instead. A host of any other shape counts as running.
 */
static bool script_is_running(const Context *context) {
  lua_State *main = context->main_thread;
  lua_Debug frame;
  int depth = 0;
  while (lua_getstack(main, depth, &frame)) depth++;
  if (!execution_of(context)->ctrl_c.is_watched) return true;
  if (depth < 2 || !lua_getstack(main, depth - 2, &frame)) return false;
  lua_getinfo(main, "St", &frame);
  return frame.istailcall || strcmp(frame.what, "main") == 0;
}

void ctrl_c_note_progress(Context *context) {
  if (ctrl_c_is_unhandled(context) && !ctrl_c_is_on_its_way(context) && script_is_running(context))
    execution_of(context)->ctrl_c.handled = ctrl_c_count(context);
}

/* ---- The script's end ---- */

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

void closing_name_left_workers(Pool *pool) {
  for (LeftWorker left; pool_take_left_worker(pool, &left); object_release(left.task_name)) {
    Notice notice = {0};
    append(&notice, "executors: worker '%s' is left behind: its task", left.name);
    if (left.task_name) append(&notice, " '%.200s'", left.task_name->bytes);
    append(&notice, " has been interrupted, and is stuck in a C call");
    embedding_report(NULL, notice.text);
  }
}

void script_end_close_pools(const Context *context) {
  Reminder reminder = {clock_after(QUIET_WAIT), say_what_is_awaited, context->embedding};
  group_close(context->group, ctrl_c_is_unhandled(context), &reminder);
  group_each_pool(context->group, closing_name_left_workers);
}
