#include "transfer/encode_origins.h"

#include "transfer/origin.h"
#include "transfer/shape.h"

#define NO_SLOT UINT32_MAX

static void put_lineage(Encoder *encoder, const Lineage *lineage) {
  encoder->header |= HEADER_NEEDS_WORK;
  put_tagged(encoder, lineage->count, lineage->identifiers, lineage->count * sizeof(lua_Integer));
}

void put_returning(Encoder *encoder) {
  Lineage lineage = origin_ancestors(encoder->L, encoder->context);
  put_byte(encoder, TAG_RETURNING);
  put_lineage(encoder, &lineage);
  encoder_add_slot(encoder, NODE_CANDIDATE);
}

static bool is_unchanged(Encoder *encoder) {
  lua_State *L = encoder->L;
  int copy = lua_gettop(L);
  int verdicts = encoder_push_work(encoder, WORK_VERDICTS);
  int weak_tables = encoder_push_work(encoder, WORK_MERGED_TABLES);
  lua_pushvalue(L, copy);
  bool unchanged = origin_is_unchanged(L, encoder->context, verdicts, weak_tables);
  encoder->has_weak_tables |= lua_rawlen(L, weak_tables) > 0;
  lua_settop(L, copy);
  return unchanged;
}

/* A fork gets copies whichever worker runs it, though that may be the home of their ancestors. */
static bool is_for_fork(const Encoder *encoder) {
  return encoder->roots->pool && encoder->roots->pool == encoder->context->own_pool;
}

bool put_if_returning(Encoder *encoder) {
  if (is_for_fork(encoder) || !origin_is_copy(encoder->L, encoder->context)) return false;
  if (!encoder_may_raise(encoder)) return true;
  if (!is_unchanged(encoder)) return false;
  encoder->has_returning = true;
  put_returning(encoder);
  return true;
}

/* A copy that has changed is an original of its own. */
void put_origin(Encoder *encoder, uint32_t slot) {
  lua_State *L = encoder->L;
  NodeKind kind = encoder->nodes[slot].kind;
  if (kind != NODE_TABLE && kind != NODE_FUNCTION && kind != NODE_PARTIAL) return;
  slots_push(L, &encoder->slots, slot);
  Lineage lineage = {.count = 0};
  if (encoder->context->has_copies && origin_is_copy(L, encoder->context) && is_unchanged(encoder))
    lineage = origin_ancestors(L, encoder->context);
  origin_prepend(L, encoder->context, &lineage);
  put_byte(encoder, RECORD_ORIGIN);
  put_byte(encoder, slot < encoder->first_spare_slot ? TAG_SLOT : TAG_SPARE);
  put_number(encoder, slot);
  put_lineage(encoder, &lineage);
  lua_pop(L, 1);
}

void encoder_mark_class(Encoder *encoder) {
  Node *node = encoder_node(encoder);
  if (node) encoder->has_classes = node->is_class = true;
}

/* The slots whose children are yet to be marked form a list through their `position`. */
static void mark_slot(Encoder *encoder, uint32_t slot, uint32_t *unvisited) {
  encoder->nodes[slot].is_class = true;
  encoder->nodes[slot].position = *unvisited;
  *unvisited = slot;
}

static void mark_child(Encoder *encoder, int index, uint32_t *unvisited) {
  int type = lua_type(encoder->L, index);
  if (type != LUA_TTABLE && type != LUA_TFUNCTION) return;
  uintptr_t address = (uintptr_t)lua_topointer(encoder->L, index);
  uint64_t number = map_get(&encoder->seen, address);
  if (!number && type == LUA_TTABLE) number = map_get(&encoder->seen, address + PARTIAL_KEY);
  if (number && !encoder->nodes[number - 1].is_class)
    mark_slot(encoder, (uint32_t)number - 1, unvisited);
}

static void mark_children(Encoder *encoder, uint32_t slot, uint32_t *unvisited) {
  lua_State *L = encoder->L;
  NodeKind kind = encoder->nodes[slot].kind;
  int parent = lua_gettop(L) + 1;
  slots_push(L, &encoder->slots, slot);
  if (kind == NODE_FUNCTION) {
    for (int i = 1; lua_getupvalue(L, parent, i); i++, lua_pop(L, 1))
      mark_child(encoder, -1, unvisited);
  } else if ((kind == NODE_TABLE || kind == NODE_PARTIAL) && !shape_weakness(L, parent)) {
    for (lua_pushnil(L); lua_next(L, parent); lua_pop(L, 1)) {
      mark_child(encoder, -2, unvisited);
      mark_child(encoder, -1, unvisited);
    }
    if (lua_getmetatable(L, parent)) mark_child(encoder, -1, unvisited);
  }
  lua_settop(L, parent - 1);
}

void put_origins(Encoder *encoder) {
  uint32_t unvisited = NO_SLOT;
  for (uint32_t slot = 0; slot < encoder->slots.count; slot++)
    if (encoder->nodes[slot].is_class) mark_slot(encoder, slot, &unvisited);
  while (unvisited != NO_SLOT) {
    uint32_t slot = unvisited;
    unvisited = encoder->nodes[slot].position;
    mark_children(encoder, slot, &unvisited);
    put_origin(encoder, slot);
  }
}

/* Pushes a table from each variable of the functions that are coming home to one such function. */
static void push_returning_cells(Encoder *encoder) {
  lua_State *L = encoder->L;
  lua_newtable(L);
  int cells = lua_gettop(L);
  int verdicts = encoder_push_work(encoder, WORK_VERDICTS);
  for (lua_pushnil(L); lua_next(L, verdicts);) {
    bool is_returning = lua_toboolean(L, -1);
    lua_pop(L, 1);
    if (!is_returning || !lua_isfunction(L, -1) || !origin_is_copy(L, encoder->context)) continue;
    void *cell;
    for (int i = 1; (cell = lua_upvalueid(L, -1, i)); i++) {
      lua_pushvalue(L, -1);
      lua_rawsetp(L, cells, cell);
    }
  }
  lua_settop(L, cells);
}

/* With the function that is coming home on top. */
static void put_join(Encoder *encoder, uint32_t slot, int number, const void *cell) {
  int other_number = 1;
  while (lua_upvalueid(encoder->L, -1, other_number) != cell) other_number++;
  Lineage lineage = origin_ancestors(encoder->L, encoder->context);
  put_byte(encoder, RECORD_JOIN);
  put_number(encoder, slot);
  put_byte(encoder, (unsigned)number);
  put_byte(encoder, (unsigned)other_number);
  put_lineage(encoder, &lineage);
}

void put_joins(Encoder *encoder) {
  lua_State *L = encoder->L;
  int cells = 0;
  for (uint32_t slot = 0; slot < encoder->slots.count; slot++) {
    if (encoder->nodes[slot].kind != NODE_FUNCTION) continue;
    if (!cells) push_returning_cells(encoder);
    cells = lua_gettop(L);
    slots_push(L, &encoder->slots, slot);
    void *cell;
    for (int i = 1; (cell = lua_upvalueid(L, cells + 1, i)); i++, lua_pop(L, 1))
      if (lua_rawgetp(L, cells, cell) != LUA_TNIL) put_join(encoder, slot, i, cell);
    lua_settop(L, cells);
  }
  if (cells) lua_pop(L, 1);
}
