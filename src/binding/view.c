#include "binding/view.h"

#include "binding/promise.h"
#include "binding/view_limits.h"

#define VIEW_OPTIONS                                                                               \
  "name, priority, timeLimit, missedRuns, continueOnError, window, progress, key, maxConcurrent, " \
  "rate, retry"

#define LONGEST_CONFINED_TEXT 256

static void view_clear(Object *object) {
  View *view = (View *)object;
  object_release(view->options.name);
  object_release(view->options.limits);
  object_release(view->options.scope);
  object_release(view->members);
  roster_free(&view->c_tasks);
  object_release(view->parent);
  object_release(view->lease);
}

static const ObjectType VIEW = {KIND_VIEW, false, .clear = view_clear};

Target check_target(lua_State *L, const Context *context, int index) {
  Pool *pool = handle_test(L, context, index, KIND_POOL);
  if (pool) return (Target){pool, NULL};
  const View *view = handle_test(L, context, index, KIND_VIEW);
  if (view && scope_is_closed(view->options.scope)) luaL_error(L, "the scope has been closed");
  if (view) return (Target){view->lease->pool, view};
  return (Target){handle_check(L, context, index, KIND_POOL), NULL};
}

bool target_adopt(Target target, Scope *scope, Future *future) {
  bool is_c_task = task_of(future) && task_of(future)->flags & TASK_NATIVE;
  for (View *view = (View *)target.view; view; view = view->parent) {
    if (is_c_task ? !roster_add(&view->c_tasks, future)
                  : !completions_watch(view->members, future, TAG_NONE))
      return false;
    view->additions++;
  }
  return !scope || scope_adopt(scope, future);
}

FutureList *view_members(const View *view) {
  return roster_list_after(&((View *)view)->c_tasks, completions_members(view->members));
}

static void read_options(View *view, Options options) {
  static const char *const MISSED_RUNS[] = {"catchUp", "skip", NULL};
  TaskOptions *task = &view->options;
  size_t length;
  double limit;
  const char *name = option_string(options, "name", &length);
  if (name) {
    object_release(task->name);
    if (!(task->name = blob_new(name, length))) raise_no_memory(options.L);
  }
  view->has_priority |= option_number(options, "priority", &task->priority);
  if (option_number(options, "timeLimit", &limit)) {
    Nanos nanos = nanos_from_seconds(limit);
    task->time_limit = nanos == NEVER ? 0 : nanos_max(nanos, 1);
  }
  if (option_push(options, "missedRuns"))
    task->skips_missed_runs = option_choice(options, "missedRuns", MISSED_RUNS, "");
  option_boolean(options, "continueOnError", &task->continues_on_error);
  option_integer(options, "window", 1, LUA_MAXINTEGER, &view->window);
}

static void inherit(View *view, const View *parent) {
  view->parent = object_retain((View *)parent);
  view->options = parent->options;
  object_retain(view->options.name);
  object_retain(view->options.limits);
  object_retain(view->options.scope);
  view->has_priority = parent->has_priority;
  view->window = parent->window;
}

View *view_new(Target target) {
  View *view = object_new(&VIEW, sizeof *view);
  if (!view) return NULL;
  if (target.view) inherit(view, target.view);
  if ((view->lease = lease_new(target.pool)) && (view->members = completions_new())) return view;
  object_release(view);
  return NULL;
}

bool view_make_scope(View *view, Future *timer) {
  Scope *outer = view->options.scope;
  view->options.scope = scope_new(&view->lease->pool->object, outer, timer);
  object_release(outer);
  return view->is_scope = view->options.scope != NULL;
}

/* A function to call stays with this state's handle, at index 3. */
static void read_progress(Options options, bool has_parent) {
  lua_State *L = options.L;
  if (!option_push(options, "progress")) {
    if (!has_parent) return;
    lua_getiuservalue(L, 1, VIEW_PROGRESS);
  } else if (!lua_isboolean(L, -1) && !is_callable(L, -1)) {
    option_refuse(options, "progress", "a boolean or a function");
  }
  lua_setiuservalue(L, 3, VIEW_PROGRESS);
}

/* A view keeps copies of these, which no memory limit counts. */
static void refuse_long_texts(Options options) {
  for (const char *const *key = (const char *const[]){"name", "key", NULL}; *key; key++) {
    if (!option_push(options, *key)) continue;
    if (lua_type(options.L, -1) == LUA_TSTRING && lua_rawlen(options.L, -1) > LONGEST_CONFINED_TEXT)
      luaL_error(options.L, "bad option '%s' (in a confined pool it has at most %d bytes)", *key,
                 LONGEST_CONFINED_TEXT);
    lua_pop(options.L, 1);
  }
}

/* Leaves the new view at index 3. Its handle keeps the pool's, which holds the original handler. */
static View *push_view(lua_State *L, const char *allowed) {
  Context *context = context_of(L);
  Target target = check_target(L, context, 1);
  Options options = options_open(L, 2, "", allowed);
  Handle *handle = handle_new(L, context, KIND_VIEW);
  View *view = handle_fill(L, handle, view_new(target));
  handle_intern(L, context);
  handle_push(L, context, target.pool);
  lua_setiuservalue(L, 3, VIEW_POOL);
  if (context->is_confined) refuse_long_texts(options);
  read_options(view, options);
  read_progress(options, target.view != NULL);
  view_limits_read(options, context, &view->options.limits);
  lua_settop(L, 3);
  return view;
}

static int with(lua_State *L) {
  check_target(L, context_of(L), 1);
  luaL_argexpected(L, lua_istable(L, 2), 2, "table of options");
  lua_settop(L, 2);
  push_view(L, VIEW_OPTIONS);
  return 1;
}

static int open_scope(lua_State *L) {
  double timeout;
  lua_settop(L, 2);
  View *view = push_view(L, VIEW_OPTIONS ", timeout");
  bool is_timed =
      option_number(options_open(L, 2, "", VIEW_OPTIONS ", timeout"), "timeout", &timeout) &&
      nanos_from_seconds(timeout) != NEVER;
  Future *timer = is_timed ? push_delay(L, context_of(L), nanos_from_seconds(timeout)) : NULL;
  if (!view_make_scope(view, timer)) return raise_no_memory(L);
  lua_settop(L, 3);
  return 1;
}

static int cancel_all(lua_State *L) {
  const View *view = handle_check(L, context_of(L), 1, KIND_VIEW);
  bool interrupt = check_optional_boolean(L, 2);
  ptrdiff_t cancelled = future_list_cancel(view_members(view), interrupt);
  if (cancelled < 0) return raise_no_memory(L);
  lua_pushinteger(L, cancelled);
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg WITH_METHODS[] = {{"with", with}, {"scope", open_scope}, {0}};
INTERNAL_VARIABLE const luaL_Reg VIEW_METHODS[] = {{"cancelAll", cancel_all}, {0}};
