/*
 * The caller's side of the chunks (worker/chunk.h) of `map`, `imap` and `parallelFor`, as private
 * functions for lua/executors/builtin/bulk.lua. internal.meta.lua has their signatures.
 */
#include <limits.h>

#include "lua_api/arguments.h"
#include "lua_api/plan.h"
#include "lua_api/submit.h"
#include "platform/thread.h"
#include "scheduler/control.h"
#include "scheduler/inspect.h"
#include "values/decode.h"
#include "worker/checks.h"
#include "worker/chunk.h"
#include "worker/failure.h"

/* ---- The target ---- */

/* A pool that may grow without end counts as this many workers for each processor. */
#define ELASTIC_WORKERS 4

static int likely_workers(Pool *pool) {
  Sizing sizing = pool_stats(pool).sizing;
  if (sizing.capacity == CAPACITY_UNLIMITED && !sizing.grows_first)
    return sizing.core > 0 ? sizing.core : 1;
  if (sizing.max < WORKERS_UNLIMITED) return sizing.max;
  int elastic = ELASTIC_WORKERS * processors_allowed();
  return sizing.core > elastic ? sizing.core : elastic;
}

/* Each bulk call asks this first, so the error here is the one that users see. */
static int shape(lua_State *L) {
  Kind kind = handle_kind(L, context_of(L), 1);
  if (kind != KIND_POOL && kind != KIND_VIEW)
    raise_mistake(L, "a pool or a view expected, got %s; call the method with a colon",
                  luaL_typename(L, 1));
  Target target = check_target(L, context_of(L), 1);
  const View *view = target.view;
  lua_newtable(L);
  field_set_integer(L, "workers", likely_workers(target.pool));
  field_set_flag(L, "isShutdown", pool_state(target.pool) >= POOL_SHUTDOWN);
  if (!view) return 1;
  if (view->bulk.window) field_set_integer(L, "window", view->bulk.window);
  if (view->bulk.has_seed) field_set_integer(L, "seed", view->bulk.seed);
  field_set_flag(L, "isUnordered", view->bulk.is_unordered);
  field_set_flag(L, "continueOnError", view->options.continues_on_error);
  field_set_flag(L, "isForEachCall", task_options_are_for_each_call(&view->options));
  lua_getiuservalue(L, 1, VIEW_PROGRESS);
  lua_setfield(L, -2, "progress");
  return 1;
}

/* ---- Captures ---- */

static void captures_clear(Object *object) {
  Captures *captures = (Captures *)object;
  lifetime_end(captures->lifetime);
  message_release(captures->values);
  object_release(captures->batch);
  base_free(&captures->base);
}

static const ObjectType CAPTURES = {KIND_OPAQUE, .clear = captures_clear};

static void *check_boxed(lua_State *L, int index, const ObjectType *type) {
  Object *object = handle_check(L, context_of(L), index, KIND_OPAQUE);
  luaL_argcheck(L, object->type == type, index, "the box holds something else");
  return object;
}

static CallRules read_call_rules(lua_State *L, int table) {
  return (CallRules){.is_itemized = field_is_set(L, table, "isItemized"),
                     .continues_on_error = field_is_set(L, table, "continueOnError"),
                     .has_seed = field_is_set(L, table, "seed"),
                     .seed = field_integer(L, table, "seed"),
                     .first = field_integer(L, table, "first"),
                     .last = field_integer(L, table, "last"),
                     .width = field_integer(L, table, "width"),
                     .most_bytes = (size_t)field_integer(L, table, "mostBytes")};
}

static int capture(lua_State *L) {
  enum { TARGET = 1, BATCH, COMPARISON, RULES, SIZE_LIMIT, FUNCTION, REDUCE };
  static const char *const NAMES[] = {"task", "reduce"};
  Context *context = context_of(L);
  Pool *pool = check_target(L, context, TARGET).pool;
  int count = lua_gettop(L) - FUNCTION + 1;
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  Captures *captures = handle_fill(L, box, object_new(&CAPTURES, sizeof *captures));
  if (!(captures->lifetime = lifetime_new())) return raise_no_memory(L);
  captures->batch = object_retain(handle_check_anywhere(L, context, BATCH, KIND_TASK_SET));
  captures->rules = read_call_rules(L, RULES);
  captures->rules.reduces = !lua_isnil(L, REDUCE);
  captures->base.is_whole = count > 2;
  captures->base.may_change = !captures->base.is_whole && field_is_set(L, RULES, "isStream");
  Roots roots = {.noun = TASK_ROOTS.noun,
                 .pool = pool,
                 .comparison = (uint64_t)lua_tointeger(L, COMPARISON),
                 .changes = CHANGES_FOLLOW,
                 .takes_search = true};
  captures->item_roots = roots;
  captures->item_roots.base = &captures->base;
  roots.names = NAMES;
  roots.called = 2;
  roots.new_base = &captures->base;
  roots.most_bytes = (size_t)luaL_checkinteger(L, SIZE_LIMIT);
  if (blueprint_of(pool)->has_checks && !captures->base.is_whole)
    roots.attachment = checks_push_notes(L, context, pool, FUNCTION, 1);
  captures->values = encode_message(L, context, FUNCTION, count, &roots);
  if (roots.attachment) lua_remove(L, -2);
  lua_pushinteger(L, (lua_Integer)message_weight(captures->values));
  return 3;
}

/* ---- Making chunks ---- */

static void chunk_clear(Object *object) {
  Chunk *chunk = (Chunk *)object;
  spool_free(&chunk->items);
  object_release(chunk->attempt);
  object_release(chunk->seen);
  object_release(chunk->source);
  object_release(chunk->captures);
}

static const ObjectType CHUNK = {KIND_OPAQUE, .clear = chunk_clear};

/* The arguments from the second on are the index of the first call, and the most calls. */
static Chunk *push_chunk(lua_State *L, Captures *captures) {
  lua_Integer index = luaL_checkinteger(L, 2), most = luaL_checkinteger(L, 3);
  Handle *box = handle_new(L, context_of(L), KIND_OPAQUE);
  Chunk *chunk = handle_fill(L, box, object_new(&CHUNK, sizeof *chunk));
  chunk->captures = object_retain(captures);
  chunk->index = index;
  chunk->most = (size_t)most;
  return chunk;
}

static int new_chunk(lua_State *L) {
  push_chunk(L, check_boxed(L, 1, &CAPTURES));
  return 1;
}

static int slice_chunk(lua_State *L) {
  Chunk *whole = check_boxed(L, 1, &CHUNK), *slice = push_chunk(L, whole->captures);
  slice->source = object_retain(whole->source ? whole->source : whole);
  slice->priority = whole->priority;
  slice->start = whole->start;
  for (lua_Integer index = whole->index; index < slice->index; index++)
    spool_read(chunk_items(whole), &slice->start);
  return 1;
}

static bool chunk_is_full(const Chunk *chunk) {
  size_t most_bytes = chunk->captures->rules.most_bytes;
  return spool_count(&chunk->items) == chunk->most ||
         (most_bytes && chunk->items.weight - chunk->items.first_weight >= most_bytes);
}

typedef enum { ITEM_ADDED, ITEM_TOO_LATE, ITEM_REFUSED /* its error is on top */ } ItemFate;

/* Adds the values from the index on as one message. */
static ItemFate add_values(lua_State *L, Chunk *chunk, int first, const Roots *roots) {
  Context *context = context_of(L);
  size_t deliveries = context->deliveries;
  Encoder encoder;
  Draft draft;
  int status = encode_try(&encoder, L, context, first, lua_gettop(L) - first + 1, roots, &draft);
  if (status != LUA_OK && context_must_raise(L, context, status, deliveries)) lua_error(L);
  if (status != LUA_OK) return ITEM_REFUSED;
  SpoolVerdict verdict = spool_append(&chunk->items, &draft);
  encoder_free(&encoder);
  if (verdict == SPOOL_NO_MEMORY) raise_no_memory(L);
  if (chunk_is_full(chunk)) spool_seal(&chunk->items);
  return verdict == SPOOL_ADDED ? ITEM_ADDED : ITEM_TOO_LATE;
}

static int add_items(lua_State *L) {
  Chunk *chunk = check_boxed(L, 1, &CHUNK);
  Roots roots = chunk->captures->item_roots;
  roots.most_bytes = (size_t)luaL_checkinteger(L, 2);
  ItemFate fate = spool_is_sealed(&chunk->items) ? ITEM_TOO_LATE : add_values(L, chunk, 3, &roots);
  if (fate == ITEM_REFUSED) return lua_error(L);
  lua_pushboolean(L, fate == ITEM_ADDED);
  return 1;
}

static int submit_chunk(lua_State *L) {
  enum { TARGET = 1, BOX, DEADLINE, TAG, BUDGET, ARGUMENTS };
  Context *context = context_of(L);
  Target target = check_target(L, context, TARGET);
  Chunk *chunk = check_boxed(L, BOX, &CHUNK);
  TaskOptions options = target.view ? target.view->options : (TaskOptions){0};
  bool computes_priority =
      blueprint_of(target.pool)->priority && !(target.view && target.view->has_priority);
  if (computes_priority && !chunk->source)
    chunk->priority = policy_priority(L, context, target.pool, ARGUMENTS, lua_gettop(L) - BUDGET);
  if (computes_priority) options.priority = chunk->priority;
  options.may_fail = chunk->captures->rules.continues_on_error;
  chunk->tag = luaL_checkinteger(L, TAG);
  chunk->budget = nanos_from_seconds(luaL_checknumber(L, BUDGET));
  Request request = {target,
                     .deadline = nanos_from_seconds(luaL_checknumber(L, DEADLINE)),
                     .options = &options,
                     .batch = chunk->captures->batch,
                     .tag = chunk->tag,
                     .chunk = &chunk->object,
                     .route = ROUTE_WAITING,
                     .has_priority = true};
  return submit_request(L, context, &request);
}

/* ---- Reading an iterator ---- */

enum { FILL_BOX = 1, FILL_STEP, FILL_INVARIANT, FILL_CONTROL, FILL_VALUES };

/* Returns what is above FILL_INVARIANT, after the two flags. */
static int end_filling(lua_State *L, bool was_slow, bool is_added) {
  lua_pushboolean(L, was_slow);
  lua_replace(L, FILL_STEP);
  lua_pushboolean(L, is_added);
  lua_replace(L, FILL_INVARIANT);
  if (!is_added) lua_remove(L, FILL_CONTROL);
  return lua_gettop(L) - FILL_BOX;
}

static void push_iterator_call(lua_State *L) {
  for (int i = FILL_STEP; i <= FILL_CONTROL; i++) lua_pushvalue(L, i);
}

/* The chunk may have been released while the iterator was waiting. */
static int go_on_filling(lua_State *L, int status, lua_KContext began) {
  const Handle *box = lua_touserdata(L, FILL_BOX);
  for ((void)status;; lua_callk(L, 2, LUA_MULTRET, began, go_on_filling)) {
    Chunk *chunk = box ? box->object : NULL;
    int top = lua_gettop(L);
    bool was_slow = (uintptr_t)clock_coarse() - (uintptr_t)began >= MILLISECOND;
    luaL_checkstack(L, LUA_MINSTACK, "too many values");
    if (!chunk || was_slow || lua_isnoneornil(L, FILL_VALUES) ||
        add_values(L, chunk, FILL_VALUES, &chunk->captures->item_roots) != ITEM_ADDED) {
      lua_settop(L, top);
      return end_filling(L, was_slow, false);
    }
    lua_copy(L, FILL_VALUES, FILL_CONTROL);
    lua_settop(L, FILL_CONTROL);
    if (spool_is_sealed(&chunk->items)) return end_filling(L, false, true);
    push_iterator_call(L);
  }
}

static int fill_chunk(lua_State *L) {
  lua_KContext began = (lua_KContext)clock_coarse();
  if (!lua_isnil(L, FILL_BOX)) check_boxed(L, FILL_BOX, &CHUNK);
  lua_settop(L, FILL_CONTROL);
  push_iterator_call(L);
  lua_callk(L, 2, LUA_MULTRET, began, go_on_filling);
  return go_on_filling(L, LUA_OK, began);
}

static int may_pull(lua_State *L) {
  lua_pushboolean(L, !job_in(context_of(L)) && !lua_isyieldable(L));
  return 1;
}

/*
 * (may wait, function, ...) or (may wait, coroutine) -> false and the function's results; or, if it
 * would wait in this library and may not, a coroutine with which to go on
 */
static int pull_items(lua_State *L) {
  Context *context = context_of(L);
  int count = lua_gettop(L) - 2;
  if (!lua_isthread(L, 2)) {
    lua_State *made = lua_newthread(L);
    lua_insert(L, 2);
    lua_xmove(L, made, count + 1);
  }
  lua_State *coroutine = execution_of(context)->pulling = lua_tothread(L, 2);
  execution_of(context)->pull_may_wait = lua_toboolean(L, 1);
  int status = compat_resume(coroutine, L, count, &count);
  execution_of(context)->pulling = NULL;
  if (status == LUA_YIELD) return 1;
  if (status != LUA_OK) compat_reset_coroutine(coroutine);
  luaL_checkstack(L, status == LUA_OK ? count + 1 : 2, "too many results");
  lua_pushboolean(L, false);
  lua_xmove(coroutine, L, status == LUA_OK ? count : 1);
  return status == LUA_OK ? count + 1 : lua_error(L);
}

/* (coroutine): closes the variables of a call that pull_items has left waiting. */
static int abandon_pull(lua_State *L) {
  compat_reset_coroutine(lua_tothread(L, 1));
  return 0;
}

static int is_ctrl_c_error(lua_State *L) {
  lua_settop(L, 1);
  lua_pushboolean(L, context_must_raise(L, context_of(L), LUA_ERRRUN, context_of(L)->deliveries));
  return 1;
}

/* ---- Results ---- */

/* From now on the caller reads the results of the chunk's latest attempt. */
static ChunkAttempt *see_attempt(Chunk *chunk, bool watches) {
  ChunkAttempt *earlier = chunk->seen;
  mutex_lock(&chunk->lock, LOCK_LEAF);
  chunk->seen = object_retain(chunk->attempt);
  chunk->is_watched |= watches;
  mutex_unlock(&chunk->lock);
  object_release(earlier);
  return chunk->seen;
}

static int seal_chunk(lua_State *L) {
  Chunk *chunk = check_boxed(L, 1, &CHUNK);
  lua_pushinteger(L, (lua_Integer)chunk_seal(chunk));
  lua_pushinteger(L, (lua_Integer)chunk->items.weight);
  return 2;
}

static int cut_chunk(lua_State *L) {
  ChunkAttempt *attempt = see_attempt(check_boxed(L, 1, &CHUNK), true);
  size_t cuts = !lua_toboolean(L, 2);
  lua_pushinteger(L, attempt ? (lua_Integer)(atomic_fetch_or(&attempt->progress, cuts) / 2) : 0);
  return 1;
}

static int measure_chunk(lua_State *L) {
  const ChunkAttempt *attempt = ((Chunk *)check_boxed(L, 1, &CHUNK))->seen;
  luaL_argcheck(L, attempt, 1, "the chunk has not run");
  lua_pushnumber(L, nanos_to_seconds(attempt->work));
  lua_pushnumber(L, nanos_to_seconds(attempt->arrival));
  lua_pushinteger(L, (lua_Integer)attempt->results.weight);
  return 3;
}

/* Takes the context, the message, and perhaps a list and the place for the first value in it. */
static int decode_results(lua_State *L) {
  enum { CONTEXT = 1, MESSAGE, LIST, FIRST };
  Context *context = lua_touserdata(L, CONTEXT);
  const Message *message = lua_touserdata(L, MESSAGE);
  bool fills_list = lua_istable(L, LIST);
  lua_Integer first = lua_tointeger(L, FIRST);
  if (message_only_object(message)) {
    failure_read_outcome(L, context, message_only_object(message));
    return lua_error(L);
  }
  int count = decode(L, context, message);
  while (fills_list && count > 0) lua_rawseti(L, LIST, first + --count);
  return count;
}

static int take_results(lua_State *L) {
  Context *context = context_of(L);
  Chunk *chunk = check_boxed(L, 1, &CHUNK);
  luaL_argcheck(L, chunk->seen && chunk->next_result.position < spool_count(&chunk->seen->results),
                1, "no result is left");
  const Message *message = spool_read(&chunk->seen->results, &chunk->next_result);
  int extra = lua_gettop(L) - 1;
  if (extra == 0 && decode_is_plain(message)) return decode(L, context, message);
  lua_pushcfunction(L, decode_results);
  lua_pushlightuserdata(L, context);
  lua_pushlightuserdata(L, (void *)message);
  lua_rotate(L, 2, 3);
  if (context_try(L, context, 2 + extra, 1)) return 1;
  lua_pushnil(L);
  lua_insert(L, -2);
  return 2;
}

/* The batch then shows the error at its end, as it does the failures of its tasks. */
static int leave_error(lua_State *L) {
  TaskSet *batch = handle_check_anywhere(L, context_of(L), 1, KIND_TASK_SET);
  task_set_keep_failures(batch, handle_check(L, context_of(L), 2, KIND_FUTURE));
  return 0;
}

static int release_box(lua_State *L) {
  luaL_callmeta(L, 1, "__close");
  return 0;
}

/* With room for that many items, so that filling it out of order does not make it a hash table. */
static int new_list(lua_State *L) {
  lua_Integer length = luaL_checkinteger(L, 1);
  lua_createtable(L, length > 0 && length <= INT_MAX ? (int)length : 0, 0);
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg BULK_FUNCTIONS[] = {{"shape", shape},
                                                     {"capture", capture},
                                                     {"newChunk", new_chunk},
                                                     {"sliceChunk", slice_chunk},
                                                     {"addItems", add_items},
                                                     {"submitChunk", submit_chunk},
                                                     {"fillChunk", fill_chunk},
                                                     {"mayPull", may_pull},
                                                     {"pull", pull_items},
                                                     {"abandonPull", abandon_pull},
                                                     {"isCtrlC", is_ctrl_c_error},
                                                     {"sealChunk", seal_chunk},
                                                     {"cutChunk", cut_chunk},
                                                     {"measureChunk", measure_chunk},
                                                     {"takeResults", take_results},
                                                     {"leaveError", leave_error},
                                                     {"release", release_box},
                                                     {"newList", new_list},
                                                     {0}};
