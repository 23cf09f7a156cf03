#include "context/texts.h"

#include "context/handle.h"

/* A shorter string is copied faster than it is remembered. */
#define REMEMBERED_LENGTH ((size_t)32 << 10)

/*
 * A pair is a userdata that nothing but TABLE_TEXTS refers to, under the address of the string's
 * bytes and that of the Blob. So it keeps both only until the next collection.
 */
enum { PAIR_STRING = 1, PAIR_BOX, PAIR_USER_VALUES = PAIR_BOX };

/* A state's external strings. Lua frees strings after the context has closed, so each retains it.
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
  static const ObjectType EXTERNALS = {KIND_OPAQUE, true, .clear = externals_clear};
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

/* Pushes what TABLE_TEXTS has, and returns the pair's Blob, or NULL. */
static Blob *push_pair(lua_State *L, const Context *context, const void *address) {
  if (context_get_at(L, context, TABLE_TEXTS, address) == LUA_TNIL) return NULL;
  return (*(Handle **)lua_touserdata(L, -1))->object;
}

/* For the string on top. `blob` is NULL for a new copy. Returns the pair's Blob. */
static Blob *remember_pair(lua_State *L, Context *context, Blob *blob) {
  size_t size;
  const char *bytes = lua_tolstring(L, -1, &size);
  luaL_checkstack(L, LUA_MINSTACK / 2, NULL);
  Handle **pair = lua_newuserdatauv(L, sizeof(Handle *), PAIR_USER_VALUES);
  *pair = handle_new(L, context, KIND_OPAQUE);
  blob = handle_fill(L, *pair, blob ? object_retain(blob) : blob_new(bytes, size));
  lua_setiuservalue(L, -2, PAIR_BOX);
  lua_pushvalue(L, -2);
  lua_setiuservalue(L, -2, PAIR_STRING);
  context_file_at(L, context, TABLE_TEXTS, bytes);
  context_file_at(L, context, TABLE_TEXTS, blob);
  lua_pop(L, 1);
  return blob;
}

static bool push_remembered(lua_State *L, const Context *context, const Blob *blob) {
  bool is_found = push_pair(L, context, blob) == blob;
  if (is_found) {
    lua_getiuservalue(L, -1, PAIR_STRING);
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
      remember_pair(L, context, blob);
    }
  }
  ASSERT_PUSHED(L, 1);
}

Blob *text_find(lua_State *L, const Context *context, const char *bytes) {
  const Externals *externals = (Externals *)context->externals;
  if (externals && map_get(&externals->counts, (uintptr_t)bytes))
    return object_retain(CONTAINER_OF(bytes, Blob, bytes));
  Blob *blob = object_retain(push_pair(L, context, bytes));
  lua_pop(L, 1);
  return blob;
}

Blob *text_share(lua_State *L, Context *context) {
  return object_retain(remember_pair(L, context, NULL));
}
