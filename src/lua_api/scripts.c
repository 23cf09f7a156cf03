/*
 * The parts of the API that are written in Lua. They are compiled into the library, so that a host
 * needs no file, and each is loaded when first called, so that a state pays only for what it uses.
 */
#include "lua_api/arguments.h"
#include "lua_api/scripts_text.h"

#include <string.h>

static const Script *find_script(const char *name) {
  const Script *script = SCRIPTS;
  while (script->name && strcmp(script->name, name) != 0) script++;
  return script;
}

static const char *next_script_line(lua_State *L, void *argument, size_t *size) {
  const char *const **lines = argument;
  const char *line = **lines;
  (void)L;
  *lines += line != NULL;
  *size = line ? strlen(line) : 0;
  return line;
}

void script_load(lua_State *L, const char *name) {
  const char *const *lines = find_script(name)->lines;
  const char *chunk = lua_pushfstring(L, BUILTIN_CHUNK_PREFIX "%s.lua", name);
  if (lua_load(L, next_script_line, &lines, chunk, "t") != LUA_OK) lua_error(L);
  lua_remove(L, -2);
}

/* A script gets the module, the internal functions, and libraries that `libs` may have left out. */
static void run_script(lua_State *L, const Script *script) {
  script_load(L, script->name);
  /* Its functions can cross by name only once it is among the loaded modules. */
  luaL_requiref(L, MODULE_NAME, module_open, false);
  lua_pop(L, 1);
  module_open(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, INTERNAL_MODULE_NAME);
  luaopen_table(L);
  lua_pushcfunction(L, luaopen_math);
  lua_call(L, 0, 1);
  lua_call(L, 4, 1);
}

void script_push(lua_State *L, const char *name) {
  const Script *script = find_script(name);
  if (!script->name) luaL_error(L, "no built-in script '%s'", name);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, script) != LUA_TNIL) return;
  lua_pop(L, 1);
  run_script(L, script);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, script);
}

static int return_all(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  return lua_gettop(L);
}

/* Its upvalues are the script's name, and the function's, which the function then replaces. */
static int call_scripted(lua_State *L) {
  if (lua_islightuserdata(L, lua_upvalueindex(2))) {
    script_push(L, lua_touserdata(L, lua_upvalueindex(1)));
    lua_getfield(L, -1, lua_touserdata(L, lua_upvalueindex(2)));
    lua_replace(L, lua_upvalueindex(2));
    lua_pop(L, 1);
  }
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_insert(L, 1);
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, return_all);
  return lua_gettop(L);
}

void bind_scripted(lua_State *L, const char *script, const char *const *names) {
  for (; *names; names++) {
    lua_pushlightuserdata(L, (void *)script);
    lua_pushlightuserdata(L, (void *)*names);
    lua_pushcclosure(L, call_scripted, 2);
    lua_setfield(L, -2, *names);
  }
}
