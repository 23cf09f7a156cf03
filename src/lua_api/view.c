#include "lua_api/view.h"

#include <math.h>
#include <string.h>

#include "lua_api/arguments.h"
#include "values/decode.h"
#include "values/encode.h"
#include "worker/blocking.h"
#include "worker/failure.h"

/* ---- Options ---- */

/* The options of a new view, which begins with those of the view that it is made from. */
typedef struct {
  Options given;
  Context *context;
  View *view;
  bool has_own_limits;
} ViewReading;

/* Where the new view's handle lies on the stack meanwhile. */
#define NEW_VIEW 3

/* Leaves `*value` as it is if the option is absent. */
static bool option_between(Options options, const char *key, double least, double most,
                           const char *expected, double *value) {
  if (!option_push(options, key)) return false;
  *value = lua_type(options.L, -1) == LUA_TNUMBER ? lua_tonumber(options.L, -1) : NAN;
  if (!(*value >= least && *value <= most)) option_refuse(options, key, expected);
  lua_pop(options.L, 1);
  return true;
}

/* Limits are shared, so the view gets a copy to change. */
static Limits *own_limits(ViewReading *reading) {
  Limits **limits = &reading->view->options.limits;
  if (reading->has_own_limits) return *limits;
  Limits *own = limits_new(*limits);
  if (!own) raise_no_memory(reading->given.L);
  object_release(*limits);
  reading->has_own_limits = true;
  return *limits = own;
}

static void read_task_name(ViewReading *reading, const char *key) {
  size_t length;
  const char *name = option_string(reading->given, key, &length);
  object_release(reading->view->options.name);
  if (!(reading->view->options.name = blob_new(name, length))) raise_no_memory(reading->given.L);
}

static void read_priority(ViewReading *reading, const char *key) {
  reading->view->has_priority =
      option_number(reading->given, key, &reading->view->options.priority);
}

static void read_time_limit(ViewReading *reading, const char *key) {
  double seconds = 0;
  option_number(reading->given, key, &seconds);
  Nanos limit = nanos_from_seconds(seconds);
  reading->view->options.time_limit = limit == NEVER ? 0 : nanos_max(limit, 1);
}

static void read_missed_runs(ViewReading *reading, const char *key) {
  static const char *const CHOICES[] = {"catchUp", "skip", NULL};
  reading->view->options.skips_missed_runs = option_choice(reading->given, key, CHOICES, "");
}

static void read_continue_on_error(ViewReading *reading, const char *key) {
  option_boolean(reading->given, key, &reading->view->options.continues_on_error);
}

static void read_window(ViewReading *reading, const char *key) {
  option_integer(reading->given, key, 1, LUA_MAXINTEGER, &reading->view->bulk.window);
}

static void read_ordered(ViewReading *reading, const char *key) {
  bool is_ordered = true;
  option_boolean(reading->given, key, &is_ordered);
  reading->view->bulk.is_unordered = !is_ordered;
}

static void read_seed(ViewReading *reading, const char *key) {
  int is_integer = false;
  if (lua_type(reading->given.L, -1) == LUA_TNUMBER)
    reading->view->bulk.seed = lua_tointegerx(reading->given.L, -1, &is_integer);
  if (!is_integer) option_refuse(reading->given, key, "an integer");
  reading->view->bulk.has_seed = true;
}

/* A function to call stays with this state's handle. */
static void read_progress(ViewReading *reading, const char *key) {
  lua_State *L = reading->given.L;
  if (!lua_isboolean(L, -1) && !is_callable(L, -1))
    option_refuse(reading->given, key, "a boolean or a function");
  lua_setiuservalue(L, NEW_VIEW, VIEW_PROGRESS);
}

/* With the value on top. As in a table, 1 and 1.0 are one key, and "1" is another. */
static void push_key_bytes(Options options, const char *key) {
  lua_State *L = options.L;
  int type = lua_type(L, -1), is_whole = false;
  lua_Number number = type == LUA_TNUMBER ? lua_tonumber(L, -1) : 0;
  lua_Integer whole = type == LUA_TNUMBER ? lua_tointegerx(L, -1, &is_whole) : 0;
  if ((type != LUA_TSTRING && type != LUA_TNUMBER) || isnan(number))
    option_refuse(options, key, "a string, or a number other than NaN");
  if (type == LUA_TSTRING)
    lua_pushvalue(L, -1);
  else
    lua_pushlstring(L, is_whole ? (const char *)&whole : (const char *)&number, sizeof whole);
  lua_pushstring(L, type == LUA_TSTRING ? STRING_KEY_SUFFIX : is_whole ? "i" : "f");
  lua_concat(L, 2);
}

static void read_key(ViewReading *reading, const char *key) {
  lua_State *L = reading->given.L;
  size_t size;
  push_key_bytes(reading->given, key);
  const char *bytes = lua_tolstring(L, -1, &size);
  Limits *limits = own_limits(reading);
  if (limits_have_other_key(limits, bytes, size))
    raise_mistake(L,
                  "bad option 'key' (this view has another key already, and a task has only one)");
  Blob *blob = blob_new(bytes, size);
  if (!blob) raise_no_memory(L);
  limits_set_key(limits, blob);
}

static void read_rate(ViewReading *reading, const char *key) {
  double rate = INFINITY;
  option_between(reading->given, key, 1e-9, INFINITY, "a number above zero", &rate);
  Limits *limits = own_limits(reading);
  if (rate < INFINITY && !limits_add_limiter(limits, 1, nanos_from_seconds(1 / rate)))
    raise_no_memory(reading->given.L);
}

static void read_max_concurrent(ViewReading *reading, const char *key) {
  lua_Integer most = PTRDIFF_MAX;
  option_integer(reading->given, key, 1, PTRDIFF_MAX, &most);
  Limits *limits = own_limits(reading);
  if (most < PTRDIFF_MAX && !limits_add_limiter(limits, (size_t)most, 0))
    raise_no_memory(reading->given.L);
}

static void read_retry(ViewReading *reading, const char *key) {
  static const char *const NAMES[] = {"retry.when", "retry.delay"};
  lua_State *L = reading->given.L;
  lua_Integer attempts;
  if (!lua_istable(L, -1)) option_refuse(reading->given, key, "a table, such as { attempts = 3 }");
  Options given = options_open(L, -1, "retry.", "attempts, delay, factor, maxDelay, jitter, when");
  if (!option_integer(given, "attempts", 1, UINT32_MAX, &attempts))
    raise_mistake(L, "missing option 'retry.attempts'");
  Retry *retry = &own_limits(reading)->retry;
  object_release(retry->functions);
  *retry = (Retry){.attempts = (uint32_t)attempts, .factor = 2, .max_delay = INFINITY};
  bool has_factor =
      option_between(given, "factor", 1, 1e9, "a number from 1 to 1e9", &retry->factor);
  option_between(given, "maxDelay", 0, INFINITY, "seconds, from 0 on", &retry->max_delay);
  option_between(given, "jitter", 0, 1, "a number from 0 to 1", &retry->jitter);
  bool has_when = option_function(given, "when");
  lua_getfield(L, given.index, "delay");
  bool computes_delay = is_callable(L, -1);
  if (computes_delay && has_factor)
    raise_mistake(L,
                  "bad option 'retry.factor' (a function as 'retry.delay' gives the whole pause)");
  if (!computes_delay)
    option_between(given, "delay", 0, 1e9, "a function, or seconds from 0 to 1e9", &retry->delay);
  if (has_when || computes_delay)
    retry->functions = message_box(encode_message(
        L, reading->context, lua_gettop(L) - 1, 1 + computes_delay,
        &(Roots){.names = NAMES, .changes = CHANGES_LAST, .called = 1 + computes_delay}));
}

/*
 * Every option of a view, and its reader. A reader is called only if its option is given, with the
 * value on top of the stack, and may leave anything there. What it stores in View.options reaches
 * each task of the view, and the views that are made from this one.
 *
 * A task passes the limiter that was added last first. So it waits for its `rate` only once it has
 * its place under `maxConcurrent`, and can then start as soon as the rate allows.
 */
#define VIEW_OPTIONS(OPTION)                                                                       \
  OPTION("name", read_task_name)                                                                   \
  OPTION("priority", read_priority)                                                                \
  OPTION("timeLimit", read_time_limit)                                                             \
  OPTION("missedRuns", read_missed_runs)                                                           \
  OPTION("continueOnError", read_continue_on_error)                                                \
  OPTION("window", read_window)                                                                    \
  OPTION("ordered", read_ordered)                                                                  \
  OPTION("seed", read_seed)                                                                        \
  OPTION("progress", read_progress)                                                                \
  OPTION("key", read_key)                                                                          \
  OPTION("rate", read_rate)                                                                        \
  OPTION("maxConcurrent", read_max_concurrent)                                                     \
  OPTION("retry", read_retry)

#define AS_LISTED_KEY(key, reader) ", " key
#define AS_READER_CALL(key, reader) read_if_given(reading, key, reader);

static void read_if_given(ViewReading *reading, const char *key,
                          void (*read)(ViewReading *, const char *)) {
  if (!option_push(reading->given, key)) return;
  read(reading, key);
  lua_settop(reading->given.L, NEW_VIEW);
}

/* The keys as options_open wants them, without the first comma. */
static const char *const VIEW_KEYS = &(VIEW_OPTIONS(AS_LISTED_KEY))[2];
static const char *const SCOPE_KEYS = &(VIEW_OPTIONS(AS_LISTED_KEY) ", timeout")[2];

static void read_view_options(ViewReading *reading) { VIEW_OPTIONS(AS_READER_CALL) }

/* ---- Views ---- */

static void view_clear(Object *object) {
  View *view = (View *)object;
  task_options_release(&view->options);
  object_release(view->members);
  object_release(view->lease);
}

static const ObjectType VIEW = {KIND_VIEW, .clear = view_clear};

Target check_target(lua_State *L, const Context *context, int index) {
  Pool *pool = handle_test(L, context, index, KIND_POOL);
  if (pool) return (Target){pool, NULL};
  const View *view = handle_test(L, context, index, KIND_VIEW);
  if (view && scope_is_closed(view->options.scope)) raise_mistake(L, "the scope has been closed");
  if (view) return (Target){view->lease->pool, view};
  return (Target){handle_check(L, context, index, KIND_POOL), NULL};
}

bool target_adopt(Target target, TaskSet *scope, Future *future) {
  const View *view = target.view;
  bool is_c_task = task_of(future) && task_of(future)->flags & TASK_NATIVE;
  unsigned harm = task_harm(task_of(future));
  if (view &&
      !task_set_add(view->members, future, (is_c_task ? JOIN_LIGHTLY : JOIN_PLAINLY) | harm))
    return false;
  return !scope || (view && view->options.scope == scope) ||
         task_set_add(scope, future, JOIN_SCOPES_ONLY | harm);
}

static void inherit(View *view, const View *parent) {
  view->options = parent->options;
  task_options_retain(&view->options);
  view->has_priority = parent->has_priority;
  view->bulk = parent->bulk;
}

View *view_new(Target target) {
  View *view = object_new(&VIEW, sizeof *view);
  if (!view) return NULL;
  if (target.view) inherit(view, target.view);
  view->members = task_set_new(STOP_NEVER, target.view ? target.view->members : NULL);
  if (view->members && (view->lease = lease_new(target.pool))) return view;
  object_release(view);
  return NULL;
}

void view_make_scope(View *view, Future *timer) {
  scope_open(view->members, &view->lease->pool->object, timer);
  object_release(view->options.scope);
  view->options.scope = object_retain(view->members);
  view->is_scope = true;
}

/* Pushes the new view. Its handle keeps the pool's, which holds the original handler. */
static View *push_view(lua_State *L, const char *allowed) {
  Context *context = context_of(L);
  Target target = check_target(L, context, 1);
  Options options = options_open(L, 2, "", allowed);
  Handle *handle = handle_new(L, context, KIND_VIEW);
  View *view = handle_fill(L, handle, view_new(target));
  handle_intern(L, context);
  handle_push(L, context, target.pool);
  lua_setiuservalue(L, NEW_VIEW, VIEW_POOL);
  if (target.view) {
    lua_getiuservalue(L, 1, VIEW_PROGRESS);
    lua_setiuservalue(L, NEW_VIEW, VIEW_PROGRESS);
  }
  read_view_options(&(ViewReading){options, context, view, false});
  return view;
}

static int with(lua_State *L) {
  check_target(L, context_of(L), 1);
  luaL_argexpected(L, lua_istable(L, 2), 2, "table of options");
  lua_settop(L, 2);
  push_view(L, VIEW_KEYS);
  return 1;
}

static int open_scope(lua_State *L) {
  double timeout;
  lua_settop(L, 2);
  View *view = push_view(L, SCOPE_KEYS);
  bool is_timed = option_number(options_open(L, 2, "", SCOPE_KEYS), "timeout", &timeout) &&
                  nanos_from_seconds(timeout) != NEVER;
  Future *timer = is_timed ? push_delay(L, context_of(L), nanos_from_seconds(timeout)) : NULL;
  view_make_scope(view, timer);
  lua_settop(L, NEW_VIEW);
  return 1;
}

static int cancel_all(lua_State *L) {
  const View *view = handle_check(L, context_of(L), 1, KIND_VIEW);
  bool interrupt = check_optional_boolean(L, 2);
  ptrdiff_t cancelled = task_set_cancel(view->members, interrupt, CAUSE_CANCEL_ALL);
  if (cancelled < 0) return raise_no_memory(L);
  lua_pushinteger(L, cancelled);
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg WITH_METHODS[] = {{"with", with}, {"scope", open_scope}, {0}};

/* ---- Scope ---- */

/* The stack of a scope's `join` and `__close`. */
enum { SCOPE_VIEW = 1, SCOPE_ERROR };

static TaskSet *scope_on_stack(lua_State *L) {
  return ((View *)handle_object(L, SCOPE_VIEW))->members;
}

static void prepare_scope_stack(lua_State *L) {
  const View *view = handle_check(L, context_of(L), SCOPE_VIEW, KIND_VIEW);
  if (!view->is_scope) raise_mistake(L, "this view is no scope, and so has no end: use pool:scope");
  lua_settop(L, SCOPE_ERROR);
}

/* Pushes the scope's timeout or first failure and returns true, or pushes nothing. */
static bool push_scopes_error(lua_State *L, bool only_if_new) {
  ScopeOutcome outcome = scope_report(scope_on_stack(L));
  if (outcome.was_reported && only_if_new) return false;
  if (outcome.has_timed_out) {
    lua_pushliteral(L, "the scope timed out");
    error_make(L, context_of(L), "timeout");
  } else if (outcome.status == STATUS_OK) {
    return false;
  } else {
    decode_error(L, context_of(L), outcome.status, outcome.result);
  }
  if (outcome.status != STATUS_FAILED) error_locate(L);
  return true;
}

/* The failures that have not been shown go with the value on top, which may be nil. */
static void show_scopes_failures(lua_State *L) {
  for (Failure *failure; (failure = task_set_take_failure(scope_on_stack(L)));)
    failure_show_beside(L, context_of(L), -1, failure);
}

static int raise_with_failures(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  show_scopes_failures(L);
  return lua_error(L);
}

/* Goes on with `next` once no task of the scope is left. */
static int await_scope_then(lua_State *L, lua_KFunction next) {
  blocking_push_members_wait(L, context_of(L), scope_on_stack(L));
  lua_callk(L, 2, 0, 0, next);
  return next(L, LUA_OK, 0);
}

static int finish_joining(lua_State *L, int status, lua_KContext unused) {
  return push_scopes_error(L, false) ? raise_with_failures(L, status, unused) : 0;
}

static int join_scope(lua_State *L) {
  prepare_scope_stack(L);
  return await_scope_then(L, finish_joining);
}

/* The error on top takes the place of the block's, and takes over what that has suppressed. */
static void inherit_suppressed(lua_State *L) {
  if (lua_isnil(L, SCOPE_ERROR)) return;
  lua_getfield(L, SCOPE_ERROR, "suppressed");
  lua_setfield(L, -2, "suppressed");
  lua_pushnil(L);
  lua_setfield(L, SCOPE_ERROR, "suppressed");
}

/* A task that the scope has cancelled must not hide why the scope has done so. */
static int finish_closing(lua_State *L, int status, lua_KContext unused) {
  bool may_raise =
      lua_isnil(L, SCOPE_ERROR) || error_is(L, context_of(L), SCOPE_ERROR, "cancelled");
  if (may_raise && push_scopes_error(L, true)) {
    inherit_suppressed(L);
    return raise_with_failures(L, status, unused);
  }
  show_scopes_failures(L);
  return 0;
}

/* A task may have joined between the wait's end and the closing, so another wait follows. */
static int close_after_wait(lua_State *L, int status, lua_KContext unused) {
  bool has_raised = status != LUA_OK && status != LUA_YIELD;
  (void)unused;
  if (has_raised) failure_replace_error(L, context_of(L), SCOPE_ERROR);
  if (has_raised) task_set_stop(scope_on_stack(L), CAUSE_SCOPE_ERROR);
  scope_close(scope_on_stack(L));
  return await_scope_then(L, has_raised ? raise_with_failures : finish_closing);
}

/* An error of the block, or of the wait itself, stops the tasks first and then goes on. */
static int close_scope(lua_State *L) {
  prepare_scope_stack(L);
  if (!lua_isnil(L, SCOPE_ERROR)) task_set_stop(scope_on_stack(L), CAUSE_SCOPE_ERROR);
  blocking_push_members_wait(L, context_of(L), scope_on_stack(L));
  return close_after_wait(L, lua_pcallk(L, 2, 0, 0, 0, close_after_wait), 0);
}

INTERNAL_VARIABLE const luaL_Reg VIEW_METHODS[] = {
    {"cancelAll", cancel_all}, {"join", join_scope}, {0}};
INTERNAL_VARIABLE const luaL_Reg VIEW_METAMETHODS[] = {{"__close", close_scope}, {0}};
