/* What the files of the Lua API share. */
#ifndef LUA_API_ARGUMENTS_H
#define LUA_API_ARGUMENTS_H

#include "state/error.h"
#include "state/handle.h"
#include "worker/job.h"

/* ---- Registration ---- */

/* Each function of the Lua API has the Context as its first upvalue. */

/* This layer's part of a Lua state, and so the whole of what the library keeps there. */
typedef struct {
  Execution execution;
  struct Rejecting *rejecting;   /* submit.c: the innermost rejection that is being resolved */
  struct Simulating *simulating; /* diagnostics.c: the running call of `simulate`, or NULL */
} Api;

static inline Api *api_of(const Context *context) { return (Api *)context; }

/* A tag that `poll` has yet to take -> its Membership. */
enum { TABLE_WATCHES = CONTEXT_TABLE(FIRST_API_TABLE, STRONG) };
_Static_assert(FIRST_API_TABLE < MOST_CONTEXT_TABLES, "Context.tables is too short");

INTERNAL void switch_threads(lua_State *L, const Context *context);

/* In a simulation, lets the seed choose another thread to go on first. */
static inline void switch_point(lua_State *L, const Context *context) {
  if (virtual_current()) switch_threads(L, context);
}

/* The object of a handle of that kind; else it raises. It is also a switch_point. */
INTERNAL void *handle_check(lua_State *L, const Context *context, int index, Kind kind);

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
                FUTURE_FUNCTIONS[], FUTURE_INTERNALS[], SUBMIT_FUNCTIONS[], PROMISE_FUNCTIONS[],
                FROZEN_FUNCTIONS[]);

/* Functions for the built-in scripts and the lab. */
INTERNAL_ARRAYS(const luaL_Reg INTERNAL_FUNCTIONS[], COMPLETION_FUNCTIONS[], BULK_FUNCTIONS[],
                INSPECTION_FUNCTIONS[], SHARING_FUNCTIONS[], DUMP_FUNCTIONS[]);

/* Methods. Pools and views both have SUBMIT_METHODS and `with`. */
INTERNAL_ARRAYS(const luaL_Reg POOL_METHODS[], TUNING_METHODS[], STATS_METHODS[], SUBMIT_METHODS[],
                VIEW_METHODS[], WITH_METHODS[], FUTURE_METHODS[], HANDLER_METHODS[],
                ATOMIC_METHODS[], LATCH_METHODS[], CHANNEL_METHODS[], LOCAL_METHODS[],
                CONTINUATION_METHODS[], PROMISE_METHODS[], SEMAPHORE_METHODS[]);

INTERNAL_ARRAYS(const luaL_Reg POOL_METAMETHODS[], VIEW_METAMETHODS[], FUTURE_METAMETHODS[],
                UNIT_METAMETHODS[]);

/* Each fills the metatable on top. */
INTERNAL void buffer_add_methods(lua_State *L, Context *context);
INTERNAL void frozen_add_methods(lua_State *L, Context *context);

/* fork_join_add_internals adds to the internal functions on top, which fork_join_push needs. */
INTERNAL void fork_join_add_internals(lua_State *L, Context *context);
INTERNAL void fork_join_push(lua_State *L, Context *context);

/* The host state's context, made if this is the first use of the library in it. */
INTERNAL Context *module_context(lua_State *L);
INTERNAL int module_open(lua_State *L);

/* The input whose home and scope an allOf has: the first that has a pool. NULL for no inputs. */
INTERNAL Future *gather_model(const FutureList *inputs);

/* The task set whose tags `poll` takes. */
INTERNAL TaskSet *completions_of(lua_State *L, Context *context);

/* ---- Arguments ---- */

/* Reading arguments and option tables. Whatever is wrong raises an error that names it. */

INTERNAL void push_time_units(lua_State *L, Context *context);

/* That table's __index. It needs a name in a module, so that the table can cross states. */
INTERNAL int refuse_unit(lua_State *L);

/* Seconds in the unit at `*index`, which is then stepped over; 1 if there is none. */
INTERNAL double take_unit(lua_State *L, const Context *context, int *index);

/* Seconds in an optional unit that ends the arguments. */
INTERNAL double check_last_unit(lua_State *L, const Context *context, int index);

/* A number that is not NaN, in whatever unit follows. */
INTERNAL double check_amount(lua_State *L, int index);

/* A duration, with an optional unit, that ends the arguments. */
INTERNAL Nanos check_duration(lua_State *L, const Context *context, int index);

/* The same as a deadline; `absent` if there is none. */
INTERNAL Nanos check_deadline(lua_State *L, const Context *context, int index, Nanos absent);

INTERNAL bool is_callable(lua_State *L, int index);
INTERNAL void check_callable(lua_State *L, int index);

/* Whether the value is a table that has entries but no list part, and so is no list. */
INTERNAL bool lacks_list_part(lua_State *L, int index);

INTERNAL bool check_optional_boolean(lua_State *L, int index);

/* A table of options on the stack, and what to put before its keys in errors. */
typedef struct {
  lua_State *L;
  int index;
  const char *prefix;
} Options;

/* The table may be nil. `allowed` is the keys, separated by ", ". */
INTERNAL Options options_open(lua_State *L, int index, const char *prefix, const char *allowed);

/* Pushes the value and returns true, or pushes nothing. */
INTERNAL bool option_push(Options options, const char *key);

/* With the value on top. */
INTERNAL void option_refuse(Options options, const char *key, const char *expected);

/* These return false, and leave `value` as it is, if the option is absent. */
INTERNAL bool option_boolean(Options options, const char *key, bool *value);
INTERNAL bool option_number(Options options, const char *key, double *value);

/* Any larger number, and `math.huge`, stands for `most`. */
INTERNAL bool option_integer(Options options, const char *key, lua_Integer least, lua_Integer most,
                             lua_Integer *value);

/* Leaves the string on the stack. NULL if absent. */
INTERNAL const char *option_string(Options options, const char *key, size_t *length);

/* Pushes the function, or nil and returns false. */
INTERNAL bool option_function(Options options, const char *key);

/* Pops a string and returns its position among the choices, which end with NULL. */
INTERNAL int option_choice(Options options, const char *key, const char *const *choices,
                           const char *besides);

/*
 * A deadline outlasts a yield on top of the stack, so whatever else must be kept is pushed first.
 */
static inline void keep_deadline(lua_State *L, Nanos deadline) { lua_pushinteger(L, deadline); }
static inline Nanos kept_deadline(lua_State *L) { return lua_tointeger(L, -1); }

/*
 * For a C function that was called in that coroutine, cannot yield, and has not returned: whether
 * lua_close has since emptied the main stack, on which `running` now closes a variable.
 */
INTERNAL bool call_is_abandoned(const Context *context, lua_State *running, lua_State *coroutine,
                                lua_CFunction function);

/* ---- diagnostics.c ---- */

/* Executors.startTrace and Executors.stopTrace. Any state. */

INTERNAL int tracing_start(lua_State *L);

/* stopTrace(path) returns how many events it wrote, and how many were dropped. */
INTERNAL int tracing_stop(lua_State *L);

/* Executors.simulate: a function, and every pool that it makes, in virtual time. */

INTERNAL int simulate_call(lua_State *L);

/* See Library.abandon_calls. With no coroutine, the state is closing. */
INTERNAL void simulate_abandon(Context *context, lua_State *waiting);

/* ---- promise.c ---- */

/* Gives the future the values from index 2 on as its results. False if it was done already. */
INTERNAL bool promise_succeed(lua_State *L, Context *context, Future *future);

/*
 * For a function of the module: calls the stack's values, and leaves only a future of the outcome.
 */
INTERNAL int push_future_of_call(lua_State *L);

/* Pushes the handle of a new future that succeeds after that long. */
INTERNAL Future *push_delay(lua_State *L, Context *context, Nanos duration);

#endif
