/* The only file that includes Lua's headers, and the only one that asks which Lua this is. */
#ifndef LUA_COMPAT_H
#define LUA_COMPAT_H

#include "platform/assertion.h"

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* CMake writes this header for a Lua that is compiled as C++; see cmake/bridge.cmake. */
#ifdef EXECUTORS_LUA_BRIDGE
#include <executors_lua_bridge.h>
#endif

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

/* Earlier releases skip __close in an interrupted coroutine, and cannot tell of a finalizer. */
#if LUA_VERSION_NUM < 504 || LUA_VERSION_RELEASE_NUM < 50404
#error "executors needs Lua 5.4.4 or later"
#endif

/* Instants in nanoseconds, and digests, are kept in Lua's integers. */
#if LUA_MAXINTEGER < 9223372036854775807 || LUA_FLOAT_TYPE != LUA_FLOAT_DOUBLE
#error "executors needs a Lua with 64-bit integers and floats, so not LUA_32BITS"
#endif

/* Lets the specs try, on a known Lua, the ways that need none of its private structures. */
#ifdef EXECUTORS_UNKNOWN_LUA
#define IS_UNKNOWN_LUA true
#else
#define IS_UNKNOWN_LUA false
#endif

/* Room for any number as text. */
#define NUMERAL_SIZE 64

#if LUA_VERSION_NUM == 504

/* The layout of binary chunks that values/bytecode.h expects. */
#define LUA_HAS_COMPACT_CHUNKS false
/* Whether coroutine.close takes the running coroutine, and no argument for it. */
#define LUA_CLOSES_RUNNING false
/* Whether the generational collector counts the long strings that the string library makes. */
#define LUA_COUNTS_ALL_STRINGS true
/* Whether a string, and the code of a loaded chunk, may lie in memory that is not Lua's. */
#define LUA_HAS_EXTERNAL_STRINGS false
/* Whether lua_getlocal counts a local for `...`, after the named parameters. */
#define LUA_HAS_VARARG_LOCAL false

/* Calls `release` with the bytes once they are no longer used, even if it raises. */
static inline void compat_push_external(lua_State *L, const char *bytes, size_t size,
                                        lua_Alloc release, void *argument) {
  (void)L, (void)bytes, (void)size, (void)release, (void)argument;
  UNREACHABLE();
}

/* Whether a new state takes the seed of its string hashes from its maker. */
#define LUA_TAKES_SEED false

static inline lua_State *compat_new_seeded_state(lua_Alloc allocator, void *argument,
                                                 unsigned seed) {
  return (void)seed, lua_newstate(allocator, argument);
}

static inline unsigned compat_make_seed(void) { return 0; }

/* Tells the collector of that much new memory. True if a cycle has then ended. */
static inline bool compat_collect_step(lua_State *L, size_t bytes) {
  return lua_gc(L, LUA_GCSTEP, bytes >> 10 > INT_MAX ? INT_MAX : (int)(bytes >> 10)) == 1;
}

/* For a state that was made generational: frees the garbage that is still young. */
static inline void compat_collect_young(lua_State *L) { compat_collect_step(L, 0); }

/* The float at the index as file:write has it, which here is a whole one without ".0". */
static inline size_t compat_format_float(lua_State *L, int index, char numeral[NUMERAL_SIZE]) {
  return (size_t)lua_number2str(numeral, NUMERAL_SIZE, lua_tonumber(L, index));
}

#else

#define LUA_HAS_COMPACT_CHUNKS true
#define LUA_CLOSES_RUNNING true
#define LUA_COUNTS_ALL_STRINGS false
#define LUA_HAS_EXTERNAL_STRINGS true
#define LUA_HAS_VARARG_LOCAL true
#define LUA_TAKES_SEED true

static inline void compat_push_external(lua_State *L, const char *bytes, size_t size,
                                        lua_Alloc release, void *argument) {
  lua_pushexternalstring(L, bytes, size, release, argument);
}

static inline lua_State *compat_new_seeded_state(lua_Alloc allocator, void *argument,
                                                 unsigned seed) {
  return lua_newstate(allocator, argument, seed);
}

static inline unsigned compat_make_seed(void) { return luaL_makeseed(NULL); }

static inline bool compat_collect_step(lua_State *L, size_t bytes) {
  return lua_gc(L, LUA_GCSTEP, bytes) == 1;
}

/* A major collection goes in small steps here. Asking for the generational mode finishes it. */
static inline void compat_collect_young(lua_State *L) {
  lua_gc(L, LUA_GCGEN) == LUA_GCGEN ? (void)compat_collect_step(L, 0) : (void)lua_gc(L, LUA_GCINC);
}

static inline size_t compat_format_float(lua_State *L, int index, char numeral[NUMERAL_SIZE]) {
  return lua_numbertocstring(L, index, numeral) - 1;
}

#endif

static inline lua_State *compat_new_state(lua_Alloc allocator, void *argument) {
  return compat_new_seeded_state(allocator, argument, compat_make_seed());
}

/*
 * Closes the coroutine's variables and empties its stack. Every Lua 5.4 has lua_resetthread, but
 * only in 5.4.5 has it a second parameter. So that one binary serves them all, each gets both.
 */
static inline int compat_reset_coroutine(lua_State *coroutine) {
#if LUA_VERSION_NUM == 504 && CALLS_MAY_HAVE_EXTRA_ARGUMENTS
  int (*volatile reset)(lua_State *, lua_State *) =
      (int (*)(lua_State *, lua_State *))(void (*)(void))lua_resetthread;
  return reset(coroutine, NULL);
#elif LUA_VERSION_RELEASE_NUM == 50404
  return lua_resetthread(coroutine);
#elif LUA_VERSION_RELEASE_NUM == 50405
  return lua_resetthread(coroutine, NULL);
#else
  return lua_closethread(coroutine, NULL);
#endif
}

/* A Lua that is built as C++ catches every exception, and has this status for those of others. */
static inline bool compat_is_exception(int status) { return status == -1 || status == UCHAR_MAX; }

#define EXCEPTION_MESSAGE "a C++ exception was thrown and not caught"

static inline int compat_push_exception(lua_State *L) {
  lua_pushliteral(L, EXCEPTION_MESSAGE);
  return 1;
}

/*
 * For the status of a protected call. An exception leaves an arbitrary value in place of an error,
 * so this makes it an ordinary error with a message. Never raises.
 */
static inline int compat_name_exception(lua_State *L, int status) {
  if (!compat_is_exception(status)) return status;
  lua_pop(L, 1);
  lua_pushcfunction(L, compat_push_exception);
  status = lua_pcall(L, 0, 1, 0);
  return status == LUA_OK ? LUA_ERRRUN : status;
}

/* For every protected call that may reach the host's code. */
static inline int compat_pcall(lua_State *L, int arguments, int results, int handler) {
  return compat_name_exception(L, lua_pcall(L, arguments, results, handler));
}

/*
 * As lua_resume. A coroutine that an exception has left is in no state to go on, so its variables
 * are closed, and it has only the error on its stack.
 */
static inline int compat_resume(lua_State *coroutine, lua_State *from, int arguments,
                                int *results) {
  int status = lua_resume(coroutine, from, arguments, results);
  if (!compat_is_exception(status)) return status;
  compat_reset_coroutine(coroutine);
  lua_settop(coroutine, 1);
  return compat_name_exception(coroutine, status);
}

/* A variable whose address is a key. It is not const, since a linker may merge equal constants. */
typedef char AddressKey;

/* STACK_MARK notes the stack's height, and ASSERT_PUSHED checks how much it has grown since. */
#define STACK_MARK(L) const int marked_top = ASSERTS ? lua_gettop(L) : 0
#define ASSERT_PUSHED(L, count) ASSERT(lua_gettop(L) == marked_top + (count))

/* These three read a field of the table at that index, and give zero if the field is absent. */
static inline double field_number(lua_State *L, int table, const char *key) {
  lua_getfield(L, table, key);
  double number = lua_tonumber(L, -1);
  lua_pop(L, 1);
  return number;
}

static inline bool field_is_set(lua_State *L, int table, const char *key) {
  lua_getfield(L, table, key);
  bool is_set = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return is_set;
}

static inline lua_Integer field_integer(lua_State *L, int table, const char *key) {
  lua_getfield(L, table, key);
  lua_Integer integer = lua_tointeger(L, -1);
  lua_pop(L, 1);
  return integer;
}

/* These three write to the table on top of the stack. */
static inline void field_set_number(lua_State *L, const char *key, double number) {
  lua_pushnumber(L, number);
  lua_setfield(L, -2, key);
}

static inline void field_set_integer(lua_State *L, const char *key, lua_Integer integer) {
  lua_pushinteger(L, integer);
  lua_setfield(L, -2, key);
}

static inline void field_set_flag(lua_State *L, const char *key, bool flag) {
  lua_pushboolean(L, flag);
  lua_setfield(L, -2, key);
}

#define MEMORY_ERROR_MESSAGE "not enough memory"

/* For an error that a protected call written in Lua has caught, and so has no status. */
static inline bool compat_is_memory_error(lua_State *L, int index) {
  return lua_type(L, index) == LUA_TSTRING &&
         strcmp(lua_tostring(L, index), MEMORY_ERROR_MESSAGE) == 0;
}

/* Lua 5.5 turns a nil error into a text, after the message handler has seen the nil. */
static inline bool compat_is_nil_error(lua_State *L, int index) {
  return lua_isnil(L, index) || (lua_type(L, index) == LUA_TSTRING &&
                                 strcmp(lua_tostring(L, index), "<no error object>") == 0);
}

/* Raises Lua's own memory error: lua_error knows this very string. */
static inline _Noreturn int raise_no_memory(lua_State *L) {
  lua_pushliteral(L, MEMORY_ERROR_MESSAGE);
  lua_error(L);
  UNREACHABLE();
}

#endif
