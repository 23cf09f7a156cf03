#include "transfer/cells.h"

#include "transfer/chunk.h"
#include "transfer/code.h"
#include "transfer/shape.h"

#include <limits.h>

static void note_use(void *usages, const UpvalueUse *use) {
  if (!use->upvalue || use->kind == USE_READ) return;
  ((unsigned char *)usages)[use->upvalue] |=
      use->kind == USE_ASSIGN ? CELL_IS_ASSIGNED : CELL_IS_EXPOSED;
}

/* Adds the uses of the function on top to the table of cells. */
static void add_uses(lua_State *L, Context *context, int cells) {
  unsigned char usages[UCHAR_MAX + 1] = {0};
  const char *code = code_push_dump(L, context);
  chunk_visit_uses(L, code, lua_rawlen(L, -1), note_use, usages);
  lua_pop(L, 1);
  void *cell;
  for (int i = 1; (cell = lua_upvalueid(L, -1, i)); i++) {
    if (!usages[i]) continue;
    lua_rawgetp(L, cells, cell);
    lua_pushinteger(L, lua_tointeger(L, -1) | usages[i]);
    lua_rawsetp(L, cells, cell);
    lua_pop(L, 1);
  }
}

static void push_cells(lua_State *L, Context *context, const void *chunk) {
  lua_newtable(L);
  int cells = lua_gettop(L);
  context_push(L, context, TABLE_OWNERS);
  for (lua_pushnil(L); lua_next(L, cells + 1);) {
    lua_pop(L, 1);
    if (shape_is_lua_function(L, -1) && shape_chunk_of(L, -1) == chunk) add_uses(L, context, cells);
  }
  lua_settop(L, cells);
}

unsigned cells_usage(lua_State *L, Context *context, int function, int upvalue) {
  int top = lua_gettop(L);
  const void *chunk = shape_chunk_of(L, function);
  void *cell = lua_upvalueid(L, function, upvalue);
  context_push_writable(L, context, TABLE_CELLS);
  if (lua_rawgetp(L, top + 1, chunk) == LUA_TNIL) {
    push_cells(L, context, chunk);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, top + 1, chunk);
  }
  lua_rawgetp(L, -1, cell);
  unsigned usage = (unsigned)lua_tointeger(L, -1);
  lua_settop(L, top);
  return usage;
}
