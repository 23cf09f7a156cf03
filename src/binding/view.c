#include "binding/view.h"

#include "binding/arguments.h"

static void view_clear(Object *object) {
  View *view = (View *)object;
  object_release(view->options.name);
  object_release(view->members);
  object_release(view->parent);
  object_release(view->lease);
}

static const ObjectType VIEW = {KIND_VIEW, false, view_clear};

Target check_target(lua_State *L, const Context *context, int index) {
  Pool *pool = handle_test(L, context, index, KIND_POOL);
  if (pool) return (Target){pool, NULL};
  const View *view = handle_test(L, context, index, KIND_VIEW);
  if (view) return (Target){view->lease->pool, view};
  return (Target){handle_check(L, context, index, KIND_POOL), NULL};
}

bool view_adopt(const View *view, Future *task) {
  for (; view; view = view->parent)
    if (!completions_watch(view->members, task, TAG_NONE)) return false;
  return true;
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
  view->has_priority = parent->has_priority;
  view->window = parent->window;
}

/* The view's handle keeps the pool's alive, because that one holds the original handler. */
static int with(lua_State *L) {
  Context *context = context_of(L);
  Target target = check_target(L, context, 1);
  luaL_argexpected(L, lua_istable(L, 2), 2, "table of options");
  Options options =
      options_open(L, 2, "", "name, priority, timeLimit, missedRuns, continueOnError, window");
  lua_settop(L, 2);
  Handle *handle = handle_new(L, context, KIND_VIEW);
  View *view = handle_fill(L, handle, object_new(&VIEW, sizeof *view));
  view->lease = lease_new(target.pool);
  view->members = completions_new();
  if (!view->lease || !view->members) return raise_no_memory(L);
  if (target.view) inherit(view, target.view);
  handle_intern(L, context);
  handle_push(L, context, target.pool);
  lua_setiuservalue(L, 3, 1);
  read_options(view, options);
  lua_settop(L, 3);
  return 1;
}

static int cancel_all(lua_State *L) {
  const View *view = handle_check(L, context_of(L), 1, KIND_VIEW);
  ptrdiff_t cancelled = completions_cancel_all(view->members, check_optional_boolean(L, 2));
  if (cancelled < 0) return raise_no_memory(L);
  lua_pushinteger(L, cancelled);
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg WITH_METHODS[] = {{"with", with}, {0}};
INTERNAL_VARIABLE const luaL_Reg VIEW_METHODS[] = {{"cancelAll", cancel_all}, {0}};
