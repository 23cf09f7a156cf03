#include "context/proxy.h"

static bool push_known_proxy(lua_State *L, const Context *context, const FrozenTable *table) {
  bool is_known = context_get_at(L, context, TABLE_PROXIES, table) != LUA_TNIL && proxy_peek(L, -1);
  if (!is_known) lua_pop(L, 1);
  return is_known;
}

Snapshot *proxy_push_new_snapshot(lua_State *L, Context *context) {
  lingering_new(L, context);
  return lingering_fill(L, context, snapshot_new());
}

static NOINLINE void push_new_proxy(lua_State *L, Context *context, const FrozenTable *table) {
  luaL_checkstack(L, LUA_MINSTACK / 2, NULL);
  Proxy *proxy = lua_newuserdatauv(L, sizeof *proxy, 1);
  if (!lingering_find(L, context, table->snapshot)) {
    lua_pop(L, 1);
    lingering_new(L, context);
    lingering_fill(L, context, object_retain(table->snapshot));
  }
  *proxy = (Proxy){{(void *)table}, lua_touserdata(L, -1)};
  lua_setiuservalue(L, -2, 1);
  handle_push_metatable(L, context, KIND_FROZEN);
  lua_setmetatable(L, -2);
  if (push_known_proxy(L, context, table)) /* a finalizer has made it meanwhile */
    lua_replace(L, -2);
  else
    context_file_at(L, context, TABLE_PROXIES, table);
}

void proxy_push(lua_State *L, Context *context, const FrozenTable *table) {
  STACK_MARK(L);
  for (size_t line = 0; line < 3; line++) /* a small table arrives while its proxy is looked up */
    PREFETCH((const char *)table + line * CACHE_LINE);
  if (!push_known_proxy(L, context, table)) push_new_proxy(L, context, table);
  ASSERT_PUSHED(L, 1);
}
