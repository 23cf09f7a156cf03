#include "runtime/lost_work.h"

#include "context/error.h"
#include "runtime/job.h"
#include "transfer/chunk.h"
#include "transfer/code.h"
#include "transfer/shape.h"

#define MOST_HARMLESS_CALLS 4096
#define MOST_TYPED_VALUES 16
/* The analysis must not be what takes a state to its memoryLimit. */
#define LEAST_ROOM ((size_t)1 << 20)

/* Calls are of one kind if they have the same code, and the same types in the same places. */
static uint64_t key_of_call(lua_State *L, const Arriving *task, int function, bool is_discarded) {
  int count = lua_gettop(L) - function;
  const void *code = shape_is_lua_function(L, function) ? chunk_prototype_of(L, function)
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
  Map *harmless = &context->harmless_calls;
  if (harmless->size == MOST_HARMLESS_CALLS) map_clear(harmless);
  if (!map_get(harmless, key) && !map_add(harmless, key, 1)) raise_no_memory(L);
}

/* A `return f()` may return nothing too, but that is looked into only where some code writes. */
static bool may_return_nothing(unsigned traits, const Arriving *task) {
  return traits & TRAIT_RETURNS_NOTHING ||
         (traits & TRAIT_CALLS_TAIL && (task->may_assign || task->may_store));
}

static bool is_worth_analysing(lua_State *L, Context *context, const Arriving *task, int function,
                               bool is_discarded) {
  const State *state = context->state;
  size_t limit = state ? state->blueprint->memory_limit : 0;
  if (!chunk_is_readable() || (limit && state->memory.used + LEAST_ROOM > limit)) return false;
  if (is_discarded || !lua_isfunction(L, function)) return true;
  if (lua_iscfunction(L, function)) return lua_istable(L, function + 1);
  lua_pushvalue(L, function);
  const char *code = code_push_dump(L, context);
  unsigned traits = chunk_scan_traits(code, lua_rawlen(L, -1) - 1);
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
  if (map_get(&context->harmless_calls, key)) return false;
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
