/*
 * What the files of the Lua API share. Each of its functions has the Context as its first upvalue.
 */
#ifndef BINDING_BINDING_H
#define BINDING_BINDING_H

#include "context/error.h"
#include "context/handle.h"

static inline Context *context_of(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(1)); }

static inline Pool *check_pool(lua_State *L) {
  return handle_check(L, context_of(L), 1, KIND_POOL);
}

/* For the methods that change a pool, or end it. */
static inline Pool *check_pool_to_change(lua_State *L) {
  context_check_unconfined(L, context_of(L), "change or end a pool");
  return check_pool(L);
}

/* Adds functions to the table on top. */
INTERNAL void bind_functions(lua_State *L, Context *context, const luaL_Reg *functions);

/* The same, for functions that one of the built-in Lua scripts returns. It loads on first use. */
INTERNAL void bind_scripted(lua_State *L, const char *script, const char *const *names);

/* Pushes the chunk of a built-in script. */
INTERNAL void script_load(lua_State *L, const char *script);

/* Pushes what the script returned when it was run, which is once in each state. */
INTERNAL void script_push(lua_State *L, const char *script);

/* Functions of the module. */
INTERNAL_ARRAYS(const luaL_Reg FACTORY_FUNCTIONS[], SHARED_FUNCTIONS[], BUFFER_FUNCTIONS[],
                FUTURE_FUNCTIONS[], LOCAL_FUNCTIONS[], SUBMIT_FUNCTIONS[], PROMISE_FUNCTIONS[],
                SEMAPHORE_FUNCTIONS[], FROZEN_FUNCTIONS[]);

/* Functions for the built-in scripts and the lab. */
INTERNAL_ARRAYS(const luaL_Reg INTERNAL_FUNCTIONS[], COMPLETION_FUNCTIONS[], INSPECTION_FUNCTIONS[],
                SCOPE_FUNCTIONS[], DUMP_FUNCTIONS[]);

/* Methods. Pools and views both have SUBMIT_METHODS and `with`. */
INTERNAL_ARRAYS(const luaL_Reg POOL_METHODS[], TUNING_METHODS[], STATS_METHODS[], SUBMIT_METHODS[],
                VIEW_METHODS[], WITH_METHODS[], FUTURE_METHODS[], HANDLER_METHODS[],
                ATOMIC_METHODS[], LATCH_METHODS[], CHANNEL_METHODS[], LOCAL_METHODS[],
                CONTINUATION_METHODS[], PROMISE_METHODS[], SEMAPHORE_METHODS[]);

INTERNAL_ARRAYS(const luaL_Reg POOL_METAMETHODS[], FUTURE_METAMETHODS[], UNIT_METAMETHODS[]);

/* Each fills the metatable on top. */
INTERNAL void buffer_add_methods(lua_State *L, Context *context);
INTERNAL void frozen_add_methods(lua_State *L, Context *context);

/* The former adds to the internal functions on top, which the latter needs. */
INTERNAL void fork_join_add_internals(lua_State *L, Context *context);
INTERNAL void fork_join_push(lua_State *L, Context *context);

/* The host state's context, made if this is the first use of the library in it. */
INTERNAL Context *module_context(lua_State *L);
INTERNAL int module_open(lua_State *L);

/* The input whose home and scope an allOf has: the first that has a pool. NULL for no inputs. */
INTERNAL Future *gather_model(const FutureList *inputs);

/* The completion queue that `poll` takes from. */
INTERNAL CompletionQueue *completions_of(lua_State *L, Context *context);

#endif
