/* A list has a table, a key and a value for each entry, and at 0 an array of Entry. */
#include "transfer/watch.h"

enum { TABLE = 1, KEY, VALUE, FIELDS = VALUE };

typedef struct {
  const void *value; /* which the list keeps alive, so that no other can take its address */
  lua_Integer index; /* the key, or 0 if that is a string */
  bool has_new_table;
} Entry;

void watch_add(lua_State *L, int list, int table) {
  lua_Integer length = (lua_Integer)lua_rawlen(L, list);
  lua_pushvalue(L, table);
  lua_pushvalue(L, -2);
  if (lua_rawget(L, -2) == LUA_TNIL) {
    lua_pop(L, 1);
    lua_pushboolean(L, false); /* which has no address either, and keeps the list whole */
  }
  lua_rawseti(L, list, length + VALUE);
  lua_rawseti(L, list, length + TABLE);
  lua_rawseti(L, list, length + KEY);
}

void watch_finish(lua_State *L) {
  int list = lua_gettop(L);
  size_t count = lua_rawlen(L, list) / FIELDS;
  Entry *entries = lua_newuserdatauv(L, count * sizeof *entries, 0);
  lua_rawseti(L, list, 0);
  const void *last_table = NULL;
  for (size_t i = 0; i < count; i++, lua_settop(L, list)) {
    for (int field = TABLE; field <= VALUE; field++)
      lua_rawgeti(L, list, (lua_Integer)i * FIELDS + field);
    entries[i] = (Entry){lua_topointer(L, list + VALUE),
                         lua_isinteger(L, list + KEY) ? lua_tointeger(L, list + KEY) : 0,
                         lua_topointer(L, list + TABLE) != last_table};
    last_table = lua_topointer(L, list + TABLE);
  }
}

/* Values are left on the stack for a while, since popping each would cost a third of the time. */
bool watch_is_unchanged(lua_State *L) {
  enum { MOST_LEFT = 8 };
  int list = lua_gettop(L);
  int table = list + 1;
  lua_rawgeti(L, list, 0);
  const Entry *entries = lua_touserdata(L, -1);
  lua_Integer count = (lua_Integer)(lua_rawlen(L, -1) / sizeof *entries);
  bool is_same = true;
  for (lua_Integer i = 0; is_same && i < count; i++) {
    if (entries[i].has_new_table) {
      lua_settop(L, list);
      lua_rawgeti(L, list, i * FIELDS + TABLE);
    } else if (i % MOST_LEFT == 0) {
      lua_settop(L, table);
    }
    if (entries[i].index) {
      lua_rawgeti(L, table, entries[i].index);
    } else {
      lua_rawgeti(L, list, i * FIELDS + KEY);
      lua_rawget(L, table);
    }
    is_same = lua_topointer(L, -1) == entries[i].value;
  }
  lua_settop(L, list);
  return is_same;
}
