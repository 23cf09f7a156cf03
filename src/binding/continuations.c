/* Futures that follow from others: continuations, orTimeout, allOf and anyOf. */
#include "binding/arguments.h"
#include "binding/promise.h"
#include "binding/rejection.h"
#include "binding/submit.h"
#include "future/compose.h"
#include "future/follower.h"
#include "scheduler/continuation.h"
#include "transfer/encode.h"

/* Where the future's continuations run if they have no target, with a reference; or NULL. */
static Pool *usual_pool(Future *future) {
  Pool *pool = future_home(future);
  if (!pool || !pool->config.only_times) return pool;
  object_release(pool);
  return NULL;
}

/* Pushes a value that keeps the target alive. */
static Target push_target(lua_State *L, Context *context, Future *input, int index) {
  if (!lua_isnil(L, index)) {
    lua_pushvalue(L, index);
    return check_target(L, context, index);
  }
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  Pool *pool = box->object = usual_pool(input);
  if (!pool)
    luaL_error(L, "this future has no pool to run a function on: give a pool or a view as the "
                  "target, after the function");
  return (Target){pool, NULL};
}

static Future *push_new_future(lua_State *L, Context *context, Handle *handle, Future *future) {
  handle_fill(L, handle, future);
  handle_intern(L, context);
  return future;
}

/*
 * The function is at that index, and the target or nil after it. The follower joins the view before
 * the task does, so that cancelAll, which begins with the newest, counts the two as one.
 */
static int continue_with(lua_State *L, Future *input, int function, ContinuationRole role) {
  Context *context = context_of(L);
  Target target = push_target(L, context, input, function + 1);
  Scope *scope = future_scope(input);
  TaskOptions inherited = target.view ? target.view->options : (TaskOptions){0};
  if (!inherited.scope && !scope_is_closed(scope)) inherited.scope = scope;
  inherited.input_count = 1;
  lua_pushvalue(L, function);
  Request request = {target, .first = lua_gettop(L)};
  Task *task = submit_make_future(L, context, &request, &inherited);
  continuation_prepare(task, &input, role);
  bool has_follower = role == ROLE_COMPOSES || role == ROLE_OBSERVES;
  Handle *handle = has_follower ? handle_new(L, context, KIND_FUTURE) : NULL;
  if (handle) handle->object = follower_new(&task->future, role == ROLE_OBSERVES ? input : NULL);
  bool is_adopted =
      (!handle || (handle->object && target_adopt(target, inherited.scope, handle->object))) &&
      target_adopt(target, inherited.scope, &task->future);
  if (!is_adopted || !continuation_start(task)) {
    future_settle(&task->future, STATUS_CANCELLED);
    return rejection_raise(L, context, target.pool,
                           is_adopted ? VERDICT_SHUT_DOWN : VERDICT_NO_MEMORY);
  }
  if (handle) handle_intern(L, context);
  return 1;
}

static int continue_as(lua_State *L, ContinuationRole role) {
  Future *input = handle_check(L, context_of(L), 1, KIND_FUTURE);
  check_callable(L, 2);
  lua_settop(L, 3);
  return continue_with(L, input, 2, role);
}

static int then_apply(lua_State *L) { return continue_as(L, ROLE_APPLIES); }
static int then_compose(lua_State *L) { return continue_as(L, ROLE_COMPOSES); }
static int exceptionally(lua_State *L) { return continue_as(L, ROLE_RECOVERS); }
static int handle_outcome(lua_State *L) { return continue_as(L, ROLE_HANDLES); }
static int when_complete(lua_State *L) { return continue_as(L, ROLE_OBSERVES); }

Future *gather_model(const FutureList *inputs) {
  for (size_t i = 0; i < inputs->count; i++) {
    Pool *pool = usual_pool(inputs->items[i]);
    object_release(pool);
    if (pool) return inputs->items[i];
  }
  return inputs->count > 0 ? inputs->items[0] : NULL;
}

static Future *push_gather(lua_State *L, Context *context, const FutureList *inputs, bool wants_all,
                           Future *(*compose)(const FutureList *, Future *, const Draft *)) {
  Future *like = gather_model(inputs);
  Handle *handle = handle_new(L, context, KIND_FUTURE);
  Draft results = wants_all ? encode_first_results(inputs) : (Draft){0};
  return push_new_future(L, context, handle, compose(inputs, like, wants_all ? &results : NULL));
}

static int then_combine(lua_State *L) {
  Context *context = context_of(L);
  Future *first = handle_check(L, context, 1, KIND_FUTURE);
  Future *second = handle_check(L, context, 2, KIND_FUTURE);
  check_callable(L, 3);
  lua_settop(L, 4);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  FutureList *both = handle_fill(L, box, future_list_new(2));
  lua_toclose(L, -1);
  both->items[both->count++] = object_retain(first);
  both->items[both->count++] = object_retain(second);
  return continue_with(L, push_gather(L, context, both, true, compose_settled), 3, ROLE_COMBINES);
}

static int or_timeout(lua_State *L) {
  Context *context = context_of(L);
  Future *future = handle_check(L, context, 1, KIND_FUTURE);
  Future *timer = push_delay(L, context, check_duration(L, context, 2));
  Handle *handle = handle_new(L, context, KIND_FUTURE);
  Future *limited = push_new_future(L, context, handle, compose_timeout(future, timer));
  Scope *scope = future_scope(future);
  return !scope || scope_is_closed(scope) || scope_adopt(scope, limited) ? 1 : raise_no_memory(L);
}

/* Pushes a box with the futures of the list at index 1. */
static FutureList *check_futures(lua_State *L, Context *context) {
  luaL_argexpected(L, lua_istable(L, 1), 1, "list of futures");
  luaL_argcheck(L, !lacks_list_part(L, 1), 1,
                "list of futures expected, got a table with keys and no list part");
  lua_Integer count = luaL_len(L, 1);
  luaL_argcheck(L, count >= 0 && (lua_Unsigned)count <= MESSAGE_MAX_OBJECTS, 1, "too many futures");
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  FutureList *list = handle_fill(L, box, future_list_new((size_t)count));
  for (lua_Integer i = 1; i <= count; i++, lua_pop(L, 1)) {
    lua_geti(L, 1, i);
    Future *future = handle_test(L, context, -1, KIND_FUTURE);
    if (handle_test(L, context, -1, KIND_PROMISE))
      luaL_argerror(L, 1, lua_pushfstring(L, "item %I is a promise: use its getFuture()", i));
    if (!future)
      luaL_argerror(L, 1,
                    lua_pushfstring(L, "item %I is a %s, not a future", i, luaL_typename(L, -1)));
    list->items[list->count++] = object_retain(future);
  }
  return list;
}

static int gather_futures(lua_State *L, bool wants_all) {
  Context *context = context_of(L);
  const FutureList *inputs = check_futures(L, context);
  lua_toclose(L, -1);
  luaL_argcheck(L, wants_all || inputs->count > 0, 1, "the list of futures is empty");
  push_gather(L, context, inputs, wants_all, compose_gather);
  return 1;
}

static int all_of(lua_State *L) { return gather_futures(L, true); }
static int any_of(lua_State *L) { return gather_futures(L, false); }

INTERNAL_VARIABLE const luaL_Reg CONTINUATION_METHODS[] = {
    {"thenApply", then_apply},     {"thenCompose", then_compose},
    {"thenCombine", then_combine}, {"exceptionally", exceptionally},
    {"handle", handle_outcome},    {"whenComplete", when_complete},
    {"orTimeout", or_timeout},     {0}};

INTERNAL_VARIABLE const luaL_Reg FUTURE_FUNCTIONS[] = {{"allOf", all_of}, {"anyOf", any_of}, {0}};
