#include "worker/checks.h"

#include <string.h>

#include "state/error.h"
#include "state/handle.h"
#include "values/bytecode.h"
#include "values/code.h"
#include "values/decode.h"
#include "values/encode.h"
#include "values/shape.h"
#include "worker/hooks.h"

/* ---- Checks ---- */

typedef struct {
  Object object;
  Message *values;
} Notes;

static void notes_clear(Object *object) { message_release(((Notes *)object)->values); }

static const ObjectType NOTES = {KIND_OPAQUE, .survives_fork = true, .clear = notes_clear};

static void push_function(lua_State *L, const Context *context, const char *name, int arguments) {
  luaL_checkstack(L, arguments + LUA_MINSTACK, "too many arguments");
  context->library->push_script(L, "checks");
  lua_getfield(L, -1, name);
  lua_replace(L, -2);
}

Object *checks_push_notes(lua_State *L, Context *context, Pool *pool, int first, int count) {
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  Notes *notes = handle_fill(L, box, object_new(&NOTES, sizeof *notes));
  push_function(L, context, "takeNotes", count);
  lua_pushinteger(L, (lua_Integer)pool->id);
  for (int i = 0; i < count; i++) lua_pushvalue(L, first + i);
  lua_call(L, count + 1, 1);
  notes->values = encode_message(L, context, lua_gettop(L), 1, &RESULT_ROOTS);
  lua_pop(L, 1);
  return &notes->object;
}

/* Only the prelude and the search settings can come after the notes. */
static const Message *find_notes(const Message *values) {
  for (size_t back = 1; back <= 3 && back <= values->object_count; back++) {
    const Object *object = values->objects[values->object_count - back];
    if (object->type == &NOTES) return ((const Notes *)object)->values;
  }
  return NULL;
}

void checks_begin(lua_State *L, Job *job, const Message *values, int count) {
  int first = lua_gettop(L) - count + 1;
  push_function(L, job->context, "watch", count);
  if (!decode(L, job->context, find_notes(values))) lua_pushnil(L);
  for (int i = 0; i < count; i++) lua_pushvalue(L, first + i);
  lua_call(L, count + 1, 1);
  job->checks = luaL_ref(L, LUA_REGISTRYINDEX);
}

static int finish_checks(lua_State *L) {
  const Job *job = lua_touserdata(L, 1);
  lua_rawgeti(L, LUA_REGISTRYINDEX, job->checks);
  luaL_unref(L, LUA_REGISTRYINDEX, job->checks);
  lua_call(L, 0, 0);
  return 0;
}

void checks_end(Job *job) { hooks_run(job->state, finish_checks, job); }

void checks_report(lua_State *L, Context *context, const char *place, const char *text) {
  State *state = job_in(context) ? job_in(context)->state : NULL;
  if (!state) return;
  Blueprint *blueprint = (Blueprint *)state->blueprint;
  uint64_t key = digest_bytes(0, place, strlen(place)) | 1;
  mutex_lock(&blueprint->lock, LOCK_LEAF);
  bool is_new = !map_get(&blueprint->reported_places, key);
  bool has_room = true;
  if (is_new)
    UNDER_LOCK(has_room = map_add(&blueprint->reported_places, key, 1)); /* seldom grows */
  mutex_unlock(&blueprint->lock);
  if (!has_room) raise_no_memory(L);
  if (is_new) hooks_report_check(state, text);
}

static int report_notices(lua_State *L) {
  Context *context = lua_touserdata(L, 1);
  context_push(L, context, TABLE_NOTICES);
  context_reset(L, context, TABLE_NOTICES);
  transfer_of(context)->has_notices = false;
  for (lua_pushnil(L); lua_next(L, 2); lua_pop(L, 1))
    checks_report(L, context, lua_tostring(L, -2), lua_tostring(L, -1));
  return 0;
}

void checks_report_notices(State *state) { hooks_run(state, report_notices, state->context); }

/* ---- Lost work ---- */

#define MOST_HARMLESS_CALLS 4096
#define MOST_TYPED_VALUES 16
/* The analysis must not be what takes a state to its memoryLimit. */
#define LEAST_ROOM ((size_t)1 << 20)

/* Calls are of one kind if they have the same code, and the same types in the same places. */
static uint64_t key_of_call(lua_State *L, const Arriving *task, int function, bool is_discarded) {
  int count = lua_gettop(L) - function;
  const void *code = shape_is_lua_function(L, function) ? layout_prototype_of(L, function)
                     : lua_isfunction(L, function)      ? lua_topointer(L, function)
                                                        : NULL;
  uint64_t key = digest_mix(task->code_digest + is_discarded, (uintptr_t)code);
  for (int i = 1; i <= count && i <= MOST_TYPED_VALUES; i++)
    key = key * 11 + (uint64_t)lua_type(L, function + i);
  for (int i = 1; i <= MOST_TYPED_VALUES && lua_getupvalue(L, function, i); i++, lua_pop(L, 1))
    key = key * 11 + (uint64_t)lua_type(L, -1);
  return key | (uint64_t)1 << 63;
}

void lost_work_stop_watching(lua_State *L, Context *context, uint64_t key) {
  Map *harmless = &execution_of(context)->harmless_calls;
  if (harmless->size == MOST_HARMLESS_CALLS) map_clear(harmless);
  if (!map_get(harmless, key) && !map_add(harmless, key, 1)) raise_no_memory(L);
}

/*
 * A `return f()` may return nothing too, but counts only if some code of the task writes to a copy.
 */
static bool may_return_nothing(unsigned traits, const Arriving *task) {
  return traits & TRAIT_RETURNS_NOTHING ||
         (traits & TRAIT_CALLS_TAIL && (task->may_assign || task->may_store));
}

static bool is_worth_analysing(lua_State *L, Context *context, const Arriving *task, int function,
                               bool is_discarded) {
  const State *state = execution_of(context)->state;
  size_t limit = state ? state->blueprint->memory_limit : 0;
  if (!bytecode_is_readable() || (limit && state->memory.used + LEAST_ROOM > limit)) return false;
  if (is_discarded || !lua_isfunction(L, function)) return true;
  if (lua_iscfunction(L, function)) return lua_istable(L, function + 1);
  lua_pushvalue(L, function);
  const char *code = code_push_dump(L, context);
  unsigned traits = bytecode_scan_traits(code, lua_rawlen(L, -1) - 1);
  lua_pop(L, 2);
  return may_return_nothing(traits, task);
}

static int call_analysis(lua_State *L) {
  context_find(L)->library->push_script(L, "lostwork");
  lua_getfield(L, -1, "watch");
  lua_insert(L, 1);
  lua_pop(L, 1);
  lua_call(L, lua_gettop(L) - 1, 1);
  return 1;
}

/* The analysis ends by itself, and a debug hook is not meant for it. */
static void push_analysis(lua_State *L, const Context *context, uint64_t key, int count,
                          bool is_discarded) {
  int function = lua_gettop(L) - count + 1;
  luaL_checkstack(L, count + LUA_MINSTACK, "too many arguments");
  lua_pushcfunction(L, call_analysis);
  lua_pushinteger(L, (lua_Integer)key);
  lua_pushboolean(L, is_discarded);
  for (int i = 0; i < count; i++) lua_pushvalue(L, function + i);
  bool were_allowed = layout_allow_hooks(&context->layout, L, false);
  int status = compat_pcall(L, count + 2, 1, 0);
  layout_allow_hooks(&context->layout, L, were_allowed);
  if (status != LUA_OK) lua_error(L);
}

bool lost_work_push_watch(lua_State *L, Context *context, const Arriving *task, int count,
                          bool is_discarded) {
  int function = lua_gettop(L) - count + 1;
  const CodeEntry *entry =
      lua_isfunction(L, function) ? code_recognise(L, context, function) : NULL;
  if (entry && !is_discarded && !may_return_nothing(entry->traits, task)) return false;
  uint64_t key = key_of_call(L, task, function, is_discarded);
  if (map_get(&execution_of(context)->harmless_calls, key)) return false;
  if (is_worth_analysing(L, context, task, function, is_discarded)) {
    push_analysis(L, context, key, count, is_discarded);
    if (!lua_isnil(L, -1)) return true;
    lua_pop(L, 1);
  }
  lost_work_stop_watching(L, context, key);
  return false;
}

void lost_work_check(lua_State *L, Context *context, int watch, bool has_results) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_getfield(L, watch, has_results ? "key" : "check");
  if (has_results) {
    lost_work_stop_watching(L, context, (uint64_t)lua_tointeger(L, -1));
    lua_pop(L, 1);
    return;
  }
  lua_pushvalue(L, watch);
  lua_call(L, 1, 0);
}

int lost_work_raise(lua_State *L, Context *context, const char *path) {
  lua_pushfstring(L,
                  "the task changed its copy of %s and returned nothing, so the change is lost. "
                  "Return the value, or use the option reduce, an Atomic, a Buffer or a queue",
                  path);
  error_make(L, context, "transfer");
  lua_pushstring(L, path);
  lua_setfield(L, -2, "path");
  return lua_error(L);
}
