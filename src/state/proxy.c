#include "state/proxy.h"

#include "base/map.h"

/* ---- Texts ---- */

/* A shorter string is copied faster than it is remembered. */
#define REMEMBERED_LENGTH ((size_t)32 << 10)
#define SAMPLE_BYTES 64

/*
 * A state's external strings. Lua frees strings after the context has closed, so each retains it.
 */
typedef struct {
  Object object;
  Map counts; /* the address of a Blob's bytes -> how many strings have those bytes */
} Externals;

static void externals_clear(Object *object) { map_clear(&((Externals *)object)->counts); }

/* It has the form of a lua_Alloc. */
static void *free_external(void *argument, void *bytes, size_t old_size, size_t size) {
  Externals *externals = argument;
  (void)old_size, (void)size;
  map_count_down(&externals->counts, (uintptr_t)bytes);
  object_release(CONTAINER_OF(bytes, Blob, bytes));
  object_release(externals);
  return NULL;
}

void text_push_external(lua_State *L, Context *context, Blob *blob) {
  static const ObjectType EXTERNALS = {KIND_OPAQUE, .survives_fork = true,
                                       .clear = externals_clear};
  context_check_open(L, context);
  if (!context->externals) context->externals = object_new(&EXTERNALS, sizeof(Externals));
  Externals *externals = (Externals *)context->externals;
  if (!externals || !map_count_up(&externals->counts, (uintptr_t)blob->bytes)) raise_no_memory(L);
  object_retain(blob);
  compat_push_external(L, blob->bytes, blob->size, free_external, object_retain(externals));
}

bool text_is_remembered(const Context *context, size_t size) {
  return size >= REMEMBERED_LENGTH && !context->pacing.limit;
}

/*
 * A pair is a lingering handle of a Blob, with the equal string as its user value. Nothing refers
 * to a pair, so it lasts only while it is in use. This makes a pair for the string on top, with a
 * new copy if `blob` is NULL, and returns the pair's Blob.
 */
static Blob *remember_pair(lua_State *L, Context *context, Blob *blob) {
  size_t size;
  const char *bytes = lua_tolstring(L, -1, &size);
  lingering_new(L, context);
  lua_pushvalue(L, -2);
  lua_setiuservalue(L, -2, 1);
  blob = lingering_fill(L, context, blob ? object_retain(blob) : blob_new(bytes, size));
  lua_pop(L, 1);
  return blob;
}

static bool push_remembered(lua_State *L, const Context *context, const Blob *blob) {
  bool is_found = lingering_find(L, context, blob) == blob;
  if (is_found) {
    lua_getiuservalue(L, -1, 1);
    lua_insert(L, -2);
  }
  lua_pop(L, 1);
  return is_found;
}

void text_push(lua_State *L, Context *context, Blob *blob) {
  STACK_MARK(L);
  bool is_remembered = text_is_remembered(context, blob->size) && !context->is_closed;
  if (!is_remembered) {
    lua_pushlstring(L, blob->bytes, blob->size);
  } else if (!push_remembered(L, context, blob)) {
    if (LUA_HAS_EXTERNAL_STRINGS) {
      pacing_look(L, &context->pacing);
      text_push_external(L, context, blob);
    } else {
      lua_pushlstring(L, blob->bytes, blob->size);
      if (blob->is_repeated) remember_pair(L, context, blob);
    }
  }
  ASSERT_PUSHED(L, 1);
}

Blob *text_find(lua_State *L, const Context *context, const char *bytes) {
  const Externals *externals = (Externals *)context->externals;
  if (externals && map_get(&externals->counts, (uintptr_t)bytes))
    return object_retain(CONTAINER_OF(bytes, Blob, bytes));
  Blob *blob = object_retain(lingering_find(L, context, bytes));
  lua_pop(L, 1);
  return blob;
}

/*
 * Whether the string has probably been sent lately. Only such a string gets a pair: a pair keeps
 * its memory for a while, and new strings then have to use memory that is not in the processor's
 * cache.
 */
static bool is_sent_again(Context *context, const char *bytes, size_t size) {
  uint64_t digest = digest_bytes((uintptr_t)bytes + size, bytes, SAMPLE_BYTES);
  digest = digest_bytes(digest, bytes + size / 2, SAMPLE_BYTES);
  digest = digest_bytes(digest, bytes + size - SAMPLE_BYTES, SAMPLE_BYTES);
  for (int i = 0; i < RECENT_TEXTS; i++)
    if (context->recent_texts[i] == digest) return true;
  context->recent_texts[context->texts_sent++ % RECENT_TEXTS] = digest;
  return false;
}

Blob *text_share(lua_State *L, Context *context) {
  size_t size;
  const char *bytes = lua_tolstring(L, -1, &size);
  if (!is_sent_again(context, bytes, size)) return blob_new(bytes, size);
  Blob *blob = remember_pair(L, context, NULL);
  blob->is_repeated = true;
  return object_retain(blob);
}

/* ---- Proxy ---- */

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
  /* So a small table is in the cache once its proxy has been looked up. */
  for (size_t line = 0; line < 3; line++) PREFETCH((const char *)table + line * CACHE_LINE);
  if (!push_known_proxy(L, context, table)) push_new_proxy(L, context, table);
  ASSERT_PUSHED(L, 1);
}
