#include "values/prelude.h"

#include "state/error.h"
#include "state/handle.h"
#include "values/baseline.h"
#include "values/decode.h"
#include "values/early.h"
#include "values/encode.h"
#include "values/modules.h"
#include "values/overlay.h"
#include "values/owners.h"
#include "values/uses.h"

/* ---- Prelude ---- */

/* A longer string is boxed, so that it is not copied again whenever another global changes. */
#define LONGEST_PLAIN_STRING 1024
#define MOST_PRELUDE_BYTES ((size_t)256 << 10)

/* The fields of TABLE_PRELUDE. The first two are the values of a Prelude's message. */
enum {
  PRELUDE_GLOBALS = 1, /* a name -> a scalar, a box with the value, or an empty table if none */
  PRELUDE_EARLY,       /* see early_push_descriptions */
  PRELUDE_ADDRESSES,   /* in a host: a boxed global's name -> its value's address */
  PRELUDE_DECODED      /* in a worker: a boxed global's name -> its value */
};

/* Immutable. */
typedef struct {
  Object object;
  Message *values;
  uint64_t digest; /* of the host's globals */
  unsigned modules_epoch;
} Prelude;

static void prelude_clear(Object *object) { message_release(((Prelude *)object)->values); }

static const ObjectType PRELUDE = {KIND_OPAQUE, .survives_fork = true, .clear = prelude_clear};

static int push_prelude_field(lua_State *L, const Context *context, int field) {
  context_push(L, context, TABLE_PRELUDE);
  int type = lua_rawgeti(L, -1, field);
  lua_replace(L, -2);
  return type;
}

static void set_prelude_field(lua_State *L, Context *context, int field) {
  context_push_writable(L, context, TABLE_PRELUDE);
  lua_insert(L, -2);
  lua_rawseti(L, -2, field);
  lua_pop(L, 1);
}

/* Pushes what the table in that field has under the name, or nil. */
static int push_prelude_entry(lua_State *L, const Context *context, int field, int name) {
  if (push_prelude_field(L, context, field) == LUA_TNIL) return LUA_TNIL;
  place_push(L, lua_gettop(L), name);
  lua_replace(L, -2);
  return lua_type(L, -1);
}

/* Takes the context and a value. */
static int box_global(lua_State *L) {
  static const Roots GLOBAL = {
      .noun = "global", .most_bytes = MOST_PRELUDE_BYTES, .is_kept_for_loads = true};
  encode_boxed(L, lua_touserdata(L, 1), 2, 1, &GLOBAL);
  return 1;
}

static bool is_plain_scalar(lua_State *L, int value) {
  int type = lua_type(L, value);
  return type == LUA_TSTRING ? lua_rawlen(L, value) <= LONGEST_PLAIN_STRING
                             : !shape_is_reference(type) && type != LUA_TTHREAD;
}

/* Pushes the entry of PRELUDE_GLOBALS for a value that is no plain scalar. */
static void push_boxed_global(lua_State *L, Context *context, int name, int value, bool may_reuse) {
  push_prelude_entry(L, context, PRELUDE_ADDRESSES, name);
  if (may_reuse && lua_touserdata(L, -1) == lua_topointer(L, value)) {
    push_prelude_entry(L, context, PRELUDE_GLOBALS, name);
    const Handle *box = lua_touserdata(L, -1);
    if (!box || box->object) return;
  }
  lua_pushcfunction(L, box_global);
  lua_pushlightuserdata(L, context);
  lua_pushvalue(L, value);
  if (!graph_is_small(L, context, value, MOST_PRELUDE_ENTRIES) || !context_try(L, context, 2, 1))
    lua_newtable(L);
}

/* Replaces the set of the changed globals' names with the new PRELUDE_GLOBALS. */
static void copy_globals(lua_State *L, Context *context, bool may_reuse) {
  int changed = lua_gettop(L), copies = changed + 1, addresses = changed + 2, globals = changed + 3;
  int name = globals + 1, value = globals + 2;
  lua_newtable(L);
  lua_newtable(L);
  lua_pushglobaltable(L);
  for (lua_pushnil(L); lua_next(L, changed); lua_settop(L, name)) {
    lua_pop(L, 1);
    place_push(L, globals, name);
    if (!is_plain_scalar(L, value)) {
      lua_pushlightuserdata(L, (void *)lua_topointer(L, value));
      place_set(L, addresses, name);
      push_boxed_global(L, context, name, value, may_reuse);
    }
    place_set(L, copies, name);
  }
  lua_pop(L, 1);
  set_prelude_field(L, context, PRELUDE_ADDRESSES);
  lua_copy(L, copies, changed);
  set_prelude_field(L, context, PRELUDE_GLOBALS);
}

/* With the set of the changed globals' names on top. After a load, each global is copied anew. */
static void renew_prelude(lua_State *L, Context *context, uint64_t digest) {
  static const Roots VALUES = {.noun = "global", .has_boxes = true};
  const Prelude *old = transfer_of(context)->prelude.object;
  int values = lua_gettop(L);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  copy_globals(L, context, old && old->modules_epoch == transfer_of(context)->modules_epoch);
  early_push_descriptions(L, context);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  Prelude *prelude = handle_fill(L, box, object_new(&PRELUDE, sizeof *prelude));
  prelude->values = encode_message(L, context, values, 2, &VALUES);
  prelude->digest = digest;
  prelude->modules_epoch = transfer_of(context)->modules_epoch;
  box->object = NULL;
  credit_replace(&transfer_of(context)->prelude, prelude);
  lua_settop(L, values);
}

Object *prelude_current(lua_State *L, Context *context, bool may_raise) {
  if (!context->is_host) return transfer_of(context)->prelude.object;
  STACK_MARK(L);
  lua_pushglobaltable(L);
  uint64_t digest = place_digest(L, lua_gettop(L));
  lua_pop(L, 1);
  const Prelude *prelude = transfer_of(context)->prelude.object;
  if (!prelude || prelude->digest != digest ||
      prelude->modules_epoch != transfer_of(context)->modules_epoch) {
    if (!may_raise) return NULL;
    standard_push_changed(L, context, STANDARD_GLOBALS, true);
    renew_prelude(L, context, digest);
    lua_pop(L, 1);
  }
  ASSERT_PUSHED(L, 0);
  return transfer_of(context)->prelude.object;
}

/* As in `LOADED = LOADED or {}`, which must not find what the script's own load has left. */
static bool is_assigned_by_reader(lua_State *L, Context *context, int name) {
  lua_Debug frame;
  if (!lua_getstack(L, 1, &frame) || !lua_getinfo(L, "f", &frame) || !shape_is_lua_function(L, -1))
    return false;
  uses_push_of_function(L, context);
  int uses = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, uses); lua_pop(L, 1))
    for (NameUse use = {0}; uses_next(L, uses + 2, &use);)
      if (use.flags & NAME_IS_WRITTEN && lua_rawequal(L, use.key, name)) return true;
  return false;
}

static int unbox_global(lua_State *L) {
  return decode(L, lua_touserdata(L, 1), message_in(handle_object(L, 2)));
}

/* A global that cannot be had is nil to a loading module, which may well do without the global. */
static int read_while_loading(lua_State *L, Context *context, int name, int entry) {
  if (lua_istable(L, entry) || is_assigned_by_reader(L, context, name)) return 0;
  lua_settop(L, entry);
  if (lua_type(L, entry) != LUA_TUSERDATA) return 1;
  if (push_prelude_entry(L, context, PRELUDE_DECODED, name) != LUA_TNIL) return 1;
  lua_pushcfunction(L, unbox_global);
  lua_pushlightuserdata(L, context);
  lua_pushvalue(L, entry);
  if (!context_try(L, context, 2, 1)) return 0;
  push_prelude_field(L, context, PRELUDE_DECODED);
  lua_pushvalue(L, -2);
  place_set(L, lua_gettop(L) - 1, name);
  lua_pop(L, 1);
  return 1;
}

void prelude_push_for_load(lua_State *L, Context *context) {
  enum { NAME = 2, ENTRY };
  lua_settop(L, NAME);
  if (context->is_closed || push_prelude_entry(L, context, PRELUDE_GLOBALS, NAME) == LUA_TNIL ||
      !modules_task_is_loading(L, context) || !read_while_loading(L, context, NAME, ENTRY))
    lua_pushnil(L);
}

/* The __index of a worker's globals. Its upvalue is the context. */
static int read_missing_global(lua_State *L) {
  enum { NAME = 2, CHANGE, ENTRY };
  Context *context = lua_touserdata(L, lua_upvalueindex(1));
  lua_settop(L, NAME);
  if (lua_type(L, NAME) != LUA_TSTRING || context->is_closed) return 0;
  bool is_named = overlay_push_change(L, context, NAME) != LUA_TNIL;
  bool is_refused = is_named && change_integer(L, CHANGE, CHANGE_KIND) == CHANGE_REFUSED;
  bool is_known = push_prelude_entry(L, context, PRELUDE_GLOBALS, NAME) != LUA_TNIL;
  if (!is_known && !is_refused) return 0;
  if (modules_task_is_loading(L, context)) return read_while_loading(L, context, NAME, ENTRY);
  if (is_refused) return overlay_raise(L, context, CHANGE);
  if (is_named || !transfer_of(context)->arriving || !transfer_of(context)->arriving->has_prelude)
    return 0;
  if (!shape_is_reference(lua_type(L, ENTRY))) return 1;
  const char *name = lua_tostring(L, NAME);
  return error_raise(L, context, "transfer",
                     "the script's global '%s' has not come along, because neither the task's code "
                     "nor a module that the script has loaded names it. Name it in the task, as in "
                     "`local _ = %s`, or set it in threadFactory.init",
                     name, name);
}

/* An __index that the worker's code has set stays. */
static void watch_missing_globals(lua_State *L, Context *context) {
  lua_pushglobaltable(L);
  if (!lua_getmetatable(L, -1)) {
    lua_createtable(L, 0, 1);
    lua_pushvalue(L, -1);
    lua_setmetatable(L, -3);
  }
  if (!shape_has_field(L, -1, "__index")) {
    lua_pushliteral(L, "__index");
    lua_pushlightuserdata(L, context);
    lua_pushcclosure(L, read_missing_global, 1);
    lua_rawset(L, -3);
  }
  lua_pop(L, 2);
}

/* In a worker's state, around an outermost `require` of the name at the absolute index. */
static void prelude_begin_load(lua_State *L, Context *context, int name) {
  bool is_early = push_prelude_entry(L, context, PRELUDE_EARLY, name) != LUA_TNIL;
  lua_pop(L, 1);
  early_set_aside(L, context, is_early);
}

static void prelude_end_load(lua_State *L, Context *context) {
  early_set_aside(L, context, false);
  if (push_prelude_field(L, context, PRELUDE_EARLY) == LUA_TNIL)
    lua_pop(L, 1);
  else
    early_apply(L, context);
}

/* Only the search settings can come after the prelude. */
static Prelude *find_prelude(const Message *message) {
  for (size_t back = 1; back <= 2 && back <= message->object_count; back++) {
    Object *object = message->objects[message->object_count - back];
    if (object->type == &PRELUDE) return (Prelude *)object;
  }
  return NULL;
}

void prelude_adopt_from(lua_State *L, Context *context, const Message *message) {
  Prelude *prelude = find_prelude(message);
  if (!prelude || !transfer_takes_changes(context)) return;
  transfer_of(context)->arriving->has_prelude = true;
  transfer_of(context)->is_matching_early = false; /* in case a load has failed */
  early_set_aside(L, context, false);
  if (prelude == transfer_of(context)->prelude.object) return;
  STACK_MARK(L);
  decode(L, context, prelude->values);
  set_prelude_field(L, context, PRELUDE_EARLY);
  set_prelude_field(L, context, PRELUDE_GLOBALS);
  lua_newtable(L);
  set_prelude_field(L, context, PRELUDE_DECODED);
  watch_missing_globals(L, context);
  credit_replace(&transfer_of(context)->prelude, object_retain(prelude));
  prelude_end_load(L, context);
  ASSERT_PUSHED(L, 0);
}

int prelude_decode(lua_State *L, Context *context, const Message *message) {
  if (!message) return 0;
  prelude_adopt_from(L, context, message);
  return decode_with_changes(L, context, message, NULL);
}

/* ---- Loading ---- */

void loading_begin(lua_State *L, Context *context, int name) {
  standard_begin_load(L, context);
  prelude_begin_load(L, context, name);
  baseline_note_altered(L, context);
  if (transfer_of(context)->arriving) transfer_of(context)->arriving->loader = L;
}

/* The modules that `init` loads stay the worker's own. */
void loading_end(lua_State *L, Context *context) {
  if (transfer_of(context)->arriving) transfer_of(context)->arriving->loader = NULL;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  modules_index(L, context);
  if (!transfer_of(context)->is_setting_up) standard_end_load(L, context);
  baseline_accept_additions(L, context);
  prelude_end_load(L, context);
  baseline_end_load(L, context);
  overlay_end_load(L, context);
}

void loading_end_if_failed(lua_State *L, Context *context, const lua_State *coroutine) {
  if (transfer_of(context)->arriving && transfer_of(context)->arriving->loader == coroutine &&
      (coroutine != L || !modules_task_is_loading(L, context)))
    loading_end(L, context);
}
