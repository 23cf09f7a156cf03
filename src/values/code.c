#include "values/code.h"

#include <limits.h>
#include <string.h>

#include "values/bytecode.h"
#include "values/shape.h"

/* ---- Code ---- */

#define MOST_ENTRIES 1024
#define MOST_PROTOTYPES 4096
#define MOST_BYTES ((size_t)8 << 20)

static CodeEntry *entry_in(CodeCache *cache, const Map *map, uint64_t key) {
  uint64_t number = map_get(map, key);
  return number ? &cache->entries[number - 1] : NULL;
}

static void empty_if_full(lua_State *L, Context *context) {
  CodeCache *cache = &transfer_of(context)->codes;
  if (cache->count < MOST_ENTRIES && cache->by_prototype.size < MOST_PROTOTYPES &&
      cache->bytes < MOST_BYTES)
    return;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  for (size_t i = 0; cache->entries && i < cache->count; i++) {
    const CodeEntry *entry = &cache->entries[i];
    if (entry->factory) luaL_unref(L, LUA_REGISTRYINDEX, entry->factory);
    if (entry->bare_closure) luaL_unref(L, LUA_REGISTRYINDEX, entry->bare_closure);
    if (entry->uses) luaL_unref(L, LUA_REGISTRYINDEX, entry->uses);
  }
  code_cache_release_entries(cache);
}

static unsigned traits_of(const Blob *code) {
  return bytecode_is_readable() ? bytecode_scan_traits(code->bytes, code->size - 1) : 0;
}

/* Retains the code. NULL when out of memory. */
static CodeEntry *add_code_entry(CodeCache *cache, Blob *code) {
  if (!cache->entries || cache->count == cache->capacity) {
    size_t capacity = 2 * cache->capacity + 4;
    CodeEntry *entries = memory_resize(cache->entries, capacity * sizeof *entries);
    if (!entries) return NULL;
    cache->entries = entries;
    cache->capacity = capacity;
  }
  if (!map_add(&cache->by_address, (uintptr_t)code, cache->count + 1)) return NULL;
  cache->bytes += code->size;
  cache->entries[cache->count] = (CodeEntry){.code = {object_retain(code), 1},
                                             .upvalues = bytecode_upvalue_count(code),
                                             .traits = (unsigned char)traits_of(code)};
  return &cache->entries[cache->count++];
}

static NOINLINE int collect_piece(CodeCache *cache, const void *bytes, size_t size) {
  if (size > cache->dump_capacity - cache->dump_size) {
    size_t capacity = 2 * (cache->dump_size + size) + 256;
    char *dump = memory_resize(cache->dump, capacity);
    if (!dump) return 1;
    cache->dump = dump;
    cache->dump_capacity = capacity;
  }
  if (size) memcpy(cache->dump + cache->dump_size, bytes, size);
  cache->dump_size += size;
  return 0;
}

/* Most of a dump arrives a byte at a time. */
static int collect_dump(lua_State *L, const void *bytes, size_t size, void *argument) {
  CodeCache *cache = argument;
  (void)L;
  if (size != 1 || cache->dump_size == cache->dump_capacity)
    return collect_piece(cache, bytes, size);
  cache->dump[cache->dump_size++] = *(const char *)bytes;
  return 0;
}

/* Dumps the function on top. Returns the hash, or 0 when out of memory. */
static uint64_t dump_function(lua_State *L, CodeCache *cache) {
  lua_Debug info;
  lua_pushvalue(L, -1);
  lua_getinfo(L, ">u", &info);
  cache->dump_size = 0;
  if (lua_dump(L, collect_dump, cache, false) != 0 || collect_dump(L, &info.nups, 1, cache) != 0)
    return 0;
  uint64_t hash = cache->dump_size;
  for (size_t at = 0; at + sizeof hash <= cache->dump_size; at += sizeof hash) {
    uint64_t word;
    memcpy(&word, cache->dump + at, sizeof word);
    hash = ((hash << 23 | hash >> 41) ^ word) * 0x9E3779B97F4A7C15U;
  }
  return hash | 1;
}

static CodeEntry *find_dump(CodeCache *cache, uint64_t hash) {
  CodeEntry *entry = entry_in(cache, &cache->by_hash, hash);
  const Blob *code = entry ? entry->code.object : NULL;
  bool same =
      code && code->size == cache->dump_size && memcmp(code->bytes, cache->dump, code->size) == 0;
  return same ? entry : NULL;
}

const char *code_push_dump(lua_State *L, Context *context) {
  if (!dump_function(L, &transfer_of(context)->codes)) raise_no_memory(L);
  return lua_pushlstring(L, transfer_of(context)->codes.dump,
                         transfer_of(context)->codes.dump_size);
}

/*
 * Another prototype may take the address of a collected prototype. So an address counts only if the
 * entry itself keeps the prototype alive, or while the closure in TABLE_PROTOTYPES is alive.
 */
CodeEntry *code_recognise(lua_State *L, Context *context, int index) {
  const void *prototype = lua_iscfunction(L, index) ? NULL : layout_prototype_of(L, index);
  CodeCache *cache = &transfer_of(context)->codes;
  CodeEntry *entry = prototype ? entry_in(cache, &cache->by_prototype, (uintptr_t)prototype) : NULL;
  if (!entry || entry->kept_prototype == prototype) return entry;
  bool is_alive = context_get_at(L, context, TABLE_PROTOTYPES, prototype) != LUA_TNIL;
  lua_pop(L, 1);
  return is_alive ? entry : NULL;
}

static void file_prototype(lua_State *L, CodeCache *cache, const void *prototype,
                           const CodeEntry *entry) {
  map_remove(&cache->by_prototype, (uintptr_t)prototype);
  if (!map_add(&cache->by_prototype, (uintptr_t)prototype, (uint64_t)(entry - cache->entries) + 1))
    raise_no_memory(L);
}

/* If other code has the same hash, the new code is still cached, but is never found by its hash. */
static CodeEntry *add_dump(CodeCache *cache, uint64_t hash) {
  Blob *code = blob_new(cache->dump, cache->dump_size);
  CodeEntry *entry = code ? add_code_entry(cache, code) : NULL;
  object_release(code);
  if (entry && !map_get(&cache->by_hash, hash)) map_add(&cache->by_hash, hash, cache->count);
  return entry;
}

/* A closure without upvalues holds no values, so keeping it alive does no harm. */
static void remember_prototype(lua_State *L, Context *context, CodeEntry *entry) {
  const void *prototype = layout_prototype_of(L, -1);
  if (!prototype) return;
  file_prototype(L, &transfer_of(context)->codes, prototype, entry);
  context_file_at(L, context, TABLE_PROTOTYPES, prototype);
  if (entry->upvalues || entry->bare_closure || entry->kept_prototype) return;
  lua_pushvalue(L, -1);
  entry->bare_closure = luaL_ref(L, LUA_REGISTRYINDEX);
  entry->kept_prototype = prototype;
}

CodeEntry *code_intern(lua_State *L, Context *context) {
  STACK_MARK(L);
  CodeCache *cache = &transfer_of(context)->codes;
  empty_if_full(L, context);
  uint64_t hash = dump_function(L, cache);
  CodeEntry *entry = hash ? find_dump(cache, hash) : NULL;
  if (!entry && hash) entry = add_dump(cache, hash);
  if (!entry) raise_no_memory(L);
  remember_prototype(L, context, entry);
  ASSERT_PUSHED(L, 0);
  return entry;
}

CodeEntry *code_entry_of(Context *context, const void *code) {
  return entry_in(&transfer_of(context)->codes, &transfer_of(context)->codes.by_address,
                  (uintptr_t)code);
}

/* Loading may run finalizers that use the cache, so the entry is looked up after it. */
static void load_factory(lua_State *L, Context *context, Blob *code) {
  empty_if_full(L, context);
  bytecode_push_factory(L, context, code);
  CodeEntry *entry = code_entry_of(context, code);
  if (!entry) entry = add_code_entry(&transfer_of(context)->codes, code);
  if (!entry) {
    raise_no_memory(L);
  } else if (!entry->factory) {
    lua_pushvalue(L, -1);
    entry->factory = luaL_ref(L, LUA_REGISTRYINDEX);
  }
}

/* The entry's factory keeps the prototype of the closure on top alive. */
static void remember_loaded_prototype(lua_State *L, Context *context, const Blob *code) {
  CodeEntry *entry = code_entry_of(context, code);
  const void *prototype = layout_prototype_of(L, -1);
  if (!entry || !entry->factory || !prototype) return;
  lua_rawgeti(L, LUA_REGISTRYINDEX, entry->factory);
  bool is_from_that_factory = lua_rawequal(L, -1, -3);
  lua_pop(L, 1);
  if (!is_from_that_factory) return;
  file_prototype(L, &transfer_of(context)->codes, prototype, entry);
  entry->kept_prototype = prototype;
}

static void call_factory(lua_State *L, const Context *context) {
  bool were_allowed = layout_allow_hooks(&context->layout, L, false); /* a factory has no lines */
  lua_call(L, 0, 1);
  layout_allow_hooks(&context->layout, L, were_allowed);
}

unsigned code_push_closure(lua_State *L, Context *context, Blob *code) {
  STACK_MARK(L);
  const CodeEntry *entry = code_entry_of(context, code);
  unsigned traits = entry ? entry->traits : traits_of(code);
  if (entry && entry->factory) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, entry->factory);
    call_factory(L, context);
  } else {
    load_factory(L, context, code);
    lua_pushvalue(L, -1);
    call_factory(L, context);
    remember_loaded_prototype(L, context, code);
    lua_replace(L, -2);
  }
  ASSERT_PUSHED(L, 1);
  return traits;
}

void code_push_bare_closure(lua_State *L, Context *context, Blob *code) {
  STACK_MARK(L);
  CodeEntry *entry = code_entry_of(context, code);
  if (entry && entry->bare_closure) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, entry->bare_closure);
    ASSERT_PUSHED(L, 1);
    return;
  }
  code_push_closure(L, context, code);
  entry = code_entry_of(context, code);
  ASSERT_PUSHED(L, 1);
  if (!entry || entry->bare_closure) return;
  lua_pushvalue(L, -1);
  entry->bare_closure = luaL_ref(L, LUA_REGISTRYINDEX);
  ASSERT_PUSHED(L, 1);
}

void code_release_message(Context *context, Message *message) {
  if (message->is_boxed) {
    message_release(message);
    return;
  }
  for (size_t i = 0; i < message->object_count; i++) {
    CodeEntry *entry = code_entry_of(context, message->objects[i]);
    if (entry)
      credit_return(&entry->code);
    else if (message->objects[i] == transfer_of(context)->adopted_search.object)
      credit_return(&transfer_of(context)->adopted_search);
    else if (message->objects[i] == transfer_of(context)->prelude.object)
      credit_return(&transfer_of(context)->prelude);
    else
      object_release(message->objects[i]);
  }
}

/* ---- Cells ---- */

static void note_use(void *usages, const UpvalueUse *use) {
  if (!use->upvalue || use->kind == USE_READ) return;
  ((unsigned char *)usages)[use->upvalue] |=
      use->kind == USE_ASSIGN ? CELL_IS_ASSIGNED : CELL_IS_EXPOSED;
}

/* Adds the uses of the function on top to the table of cells. */
static void add_uses(lua_State *L, Context *context, int cells) {
  unsigned char usages[UCHAR_MAX + 1] = {0};
  const char *code = code_push_dump(L, context);
  bytecode_visit_uses(L, code, lua_rawlen(L, -1), note_use, usages);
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
