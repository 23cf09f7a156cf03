#include "transfer/context.h"

#include "transfer/code.h"
#include "transfer/handle.h"

#include <limits.h>

#define REPORT_BYTES ((size_t)64 << 10)
#define UNCOLLECTED_BYTES ((size_t)16 << 20)
#define UNCOLLECTED_HEAPS 4

static const char CONTEXT_KEY = 0;
static atomic_int open_contexts;

static const char *const MODES[TABLE_COUNT] = {[TABLE_KNOWN] = "k",
                                               [TABLE_CLASSES] = "k",
                                               [TABLE_HANDLES] = "v",
                                               [TABLE_FUTURES] = "v",
                                               [TABLE_ERRORS] = "kv"};

/* lua_error knows this very string, and raises it as a memory error. */
_Noreturn int raise_no_memory(lua_State *L) {
  lua_pushliteral(L, "not enough memory");
  lua_error(L);
  __builtin_unreachable();
}

bool context_any_is_open(void) { return open_contexts > 0; }

Context *context_find(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &CONTEXT_KEY);
  Context *context = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return context;
}

static int close_context(lua_State *L) {
  Context *context = lua_touserdata(L, 1);
  context->is_closed = true;
  if (context->globals) handles_finalize_late(L, context);
  if (context->completions) mailbox_close(context->completions);
  if (context->is_host && context->realm && !object_is_stale(context->realm))
    realm_close(context->realm, context->saw_ctrl_c);
  code_cache_free(&context->codes);
  object_release(context->completions);
  object_release(context->realm);
  object_release(context->embedding);
  context->completions = NULL;
  context->realm = NULL;
  context->embedding = NULL;
  open_contexts--;
  return 0;
}

static void push_table(lua_State *L, ContextTable table) {
  lua_newtable(L);
  if (!MODES[table]) return;
  lua_createtable(L, 0, 1);
  lua_pushstring(L, MODES[table]);
  lua_setfield(L, -2, "__mode");
  lua_setmetatable(L, -2);
}

void context_reset(lua_State *L, Context *context, ContextTable table) {
  push_table(L, table);
  lua_rawseti(L, LUA_REGISTRYINDEX, context->tables[table]);
}

Context *context_new(lua_State *L, const Library *library, bool is_host) {
  process_watch_forks();
  Context *context = lua_newuserdatauv(L, sizeof *context, 0);
  *context = (Context){.library = library, .is_host = is_host};
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, close_context);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  open_contexts++;
  for (int table = 0; table < TABLE_COUNT; table++) {
    push_table(L, table);
    context->tables[table] = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  context->loaded = luaL_ref(L, LUA_REGISTRYINDEX);
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  context->main_thread = lua_tothread(L, -1);
  lua_pushglobaltable(L);
  context->globals = lua_topointer(L, -1);
  lua_pop(L, 2);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &CONTEXT_KEY);
  return context;
}

Realm *context_realm(lua_State *L, Context *context) {
  context_check_open(L, context);
  if (!context->realm || object_is_stale(context->realm)) context->realm = realm_new();
  if (!context->realm) raise_no_memory(L);
  return context->realm;
}

/*
 * Steps suffice for the incremental collector. The generational one frees an old handle only in a
 * major collection, which only its own heap's growth brings about, so there one must be forced.
 */
void context_account(lua_State *L, Context *context, size_t bytes) {
  context->unreported_bytes += bytes;
  if (context->unreported_bytes < REPORT_BYTES || lua_gc(L, LUA_GCISRUNNING) != 1) return;
  size_t kilobytes = context->unreported_bytes >> 10;
  context->uncollected_bytes += context->unreported_bytes;
  context->unreported_bytes = 0;
  bool collected = lua_gc(L, LUA_GCSTEP, kilobytes > INT_MAX ? INT_MAX : (int)kilobytes) == 1;
  size_t heap = (size_t)lua_gc(L, LUA_GCCOUNT) << 10;
  if (!collected && context->uncollected_bytes <= UNCOLLECTED_BYTES + UNCOLLECTED_HEAPS * heap)
    return;
  context->uncollected_bytes = 0;
  if (!collected) lua_gc(L, LUA_GCCOLLECT);
}
