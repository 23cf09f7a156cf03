#include "values/name.h"

#include <string.h>

#include "values/modules.h"
#include "values/owners.h"
#include "values/pattern.h"
#include "values/shape.h"

/* ---- Name ---- */

/* TABLE_RESOLVED keeps the value for a name's serial, and under its negation an object's digest. */

#define MOST_RESOLVED 8192

typedef struct {
  const char *path, *needs, *end;
  size_t length;
} NameRoute;

static const ObjectType NAME = {KIND_OPAQUE, .survives_fork = true, .clear = NULL};

/* NULL when out of memory. */
static Name *name_new(const char *routes, size_t routes_size, const char *pattern,
                      size_t pattern_size) {
  static _Atomic lua_Integer last_serial;
  Name *name = object_new(&NAME, sizeof *name + routes_size + pattern_size);
  if (!name) return NULL;
  name->serial = ++last_serial;
  name->routes_size = routes_size;
  name->pattern_size = pattern_size;
  memcpy(name->bytes, routes, routes_size);
  memcpy(name->bytes + routes_size, pattern, pattern_size);
  return name;
}

static NameRoute read_route(const char *at) {
  NameRoute route = {.path = at + sizeof route.length};
  memcpy(&route.length, at, sizeof route.length);
  route.needs = route.end = route.path + route.length + 1;
  while (*route.end) route.end += strlen(route.end) + 1;
  route.end++;
  return route;
}

const char *name_module_of(const Object *object) {
  return object->type == &NAME ? read_route(((const Name *)object)->bytes).path : NULL;
}

static bool has_steps(const NameRoute *route) { return strlen(route->path) < route->length; }

const char *name_push_text(lua_State *L, const Name *name) {
  STACK_MARK(L);
  NameRoute route = read_route(name->bytes);
  const char *text = has_steps(&route) ? owners_push_text(L, route.path, route.length)
                                       : lua_pushfstring(L, "module '%s'", route.path);
  ASSERT_PUSHED(L, 1);
  return text;
}

/* A failure is kept as its text, after a byte for its outcome. */
static ModuleOutcome require_once(lua_State *L, Context *context, const char *module,
                                  int failures) {
  int top = lua_gettop(L);
  if (!lua_isnil(L, failures) && lua_getfield(L, failures, module) == LUA_TSTRING) {
    ModuleOutcome earlier = (ModuleOutcome)lua_tostring(L, -1)[0];
    lua_pushstring(L, lua_tostring(L, -1) + 1);
    lua_replace(L, -2);
    return earlier;
  }
  lua_settop(L, top);
  ModuleOutcome outcome = modules_require(L, context, module);
  if (outcome == MODULE_LOADED) return outcome;
  if (lua_isnil(L, failures)) {
    lua_newtable(L);
    lua_replace(L, failures);
  }
  lua_pushfstring(L, "%c%s", (int)outcome, lua_tostring(L, -1));
  lua_setfield(L, failures, module);
  return outcome;
}

/*
 * Pushes the module at which the route starts, or the reason and returns false. A name that no
 * searcher finds may be an alias that the sender's program made, so one alias is enough. A task
 * may well not use an extension, so the failure of an extension is only noted.
 */
static bool load_needs(lua_State *L, Context *context, const NameRoute *route, int failures) {
  int result = lua_gettop(L) + 1;
  bool is_loaded = false;
  lua_pushnil(L);
  for (const char *need = route->needs; *need; need += strlen(need) + 1, lua_pop(L, 1)) {
    if (*need == NEED_EXTENSION && !is_loaded) break;
    ModuleOutcome outcome = require_once(L, context, need + 1, failures);
    if (outcome != MODULE_LOADED && *need == NEED_EXTENSION) {
      modules_note_missing(L, context);
    } else if (outcome == MODULE_FAILED) {
      lua_replace(L, result);
      return false;
    }
    if (is_loaded || (outcome != MODULE_LOADED && !lua_isnil(L, result))) continue;
    is_loaded = outcome == MODULE_LOADED;
    lua_copy(L, -1, result);
  }
  return is_loaded;
}

/* Whether one state has loaded the module anew since the other state loaded it. */
static bool may_be_other_version(lua_Integer one, lua_Integer other) {
  return (one < 0 && -one > (other < 0 ? -other : other)) ||
         (other < 0 && -other > (one < 0 ? -one : one));
}

/* A host may give its workers other bindings than it has itself, under the same names. */
static bool is_other_binding(lua_State *L, const Name *name, const NameRoute *route) {
  const char *step = route->path + strlen(route->path) + 1;
  if (!name->is_c_function || !has_steps(route) ||
      step + strlen(step) != route->path + route->length)
    return false;
  return strcmp(route->path, LUA_GNAME) == 0 ? lua_isfunction(L, -1) : lua_iscfunction(L, -1);
}

static bool is_same(lua_State *L, Context *context, const Name *name, const NameRoute *route) {
  if (!name->pattern_size) return true;
  bool is_strict =
      may_be_other_version(name->load_time, modules_load_time(L, context, route->path));
  return pattern_matches(L, context, name->bytes + name->routes_size, name->pattern_size,
                         is_strict);
}

typedef enum { FOUND_NO_MODULE, FOUND_NOTHING, FOUND_OTHER_BINDING, FOUND_SAME } Finding;

/* Pushes the value that is found, or the reason why there is none. */
static Finding follow_route(lua_State *L, Context *context, const Name *name,
                            const NameRoute *route, int failures) {
  if (!load_needs(L, context, route, failures)) return FOUND_NO_MODULE;
  modules_index(L, context);
  const char *end = route->path + route->length;
  for (const char *step = route->path + strlen(route->path) + 1; step < end;
       step += strlen(step) + 1)
    owners_follow(L, context, step);
  if (is_same(L, context, name, route)) return FOUND_SAME;
  if (is_other_binding(L, name, route)) return FOUND_OTHER_BINDING;
  lua_pushfstring(L, "in the receiving state, module '%s' has %s there", route->path,
                  lua_isnil(L, -1) ? "nothing" : "another value");
  lua_replace(L, -2);
  return FOUND_NOTHING;
}

static bool follow_routes(lua_State *L, Context *context, const Name *name, int failures) {
  int result = lua_gettop(L) + 1;
  Finding best = FOUND_NO_MODULE;
  for (const char *at = name->bytes; best != FOUND_SAME && at < name->bytes + name->routes_size;) {
    NameRoute route = read_route(at);
    Finding finding = follow_route(L, context, name, &route, failures);
    if (finding > best && finding >= FOUND_OTHER_BINDING) {
      best = finding;
      lua_copy(L, -1, result);
    }
    lua_settop(L, result);
    at = route.end;
  }
  return best >= FOUND_OTHER_BINDING;
}

/* With the value that the name stood for earlier on top. */
static bool is_still_right(lua_State *L, Context *context, const Name *name) {
  int value = lua_gettop(L);
  bool is_right = true;
  if (name->is_object) {
    uint64_t digest = pattern_digest_object(L, context);
    lua_rawgeti(L, value - 1, -name->serial);
    is_right = lua_tointeger(L, -1) == (lua_Integer)digest;
  } else if (!name->pattern_size) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
    lua_getfield(L, -1, read_route(name->bytes).needs + 1);
    is_right = lua_rawequal(L, -1, value);
  }
  lua_settop(L, value);
  return is_right;
}

static bool push_resolved(lua_State *L, Context *context, const Name *name) {
  if (transfer_of(context)->has_new_modules ||
      transfer_of(context)->resolved_epoch != transfer_of(context)->modules_epoch)
    return false;
  context_push(L, context, TABLE_RESOLVED);
  bool found = lua_rawgeti(L, -1, name->serial) != LUA_TNIL && is_still_right(L, context, name);
  lua_copy(L, -1, -2);
  lua_pop(L, 2 - found);
  return found;
}

static void keep_resolved(lua_State *L, Context *context, const Name *name) {
  if (transfer_of(context)->resolved_epoch != transfer_of(context)->modules_epoch ||
      ++transfer_of(context)->resolved_count > MOST_RESOLVED) {
    context_reset(L, context, TABLE_RESOLVED);
    transfer_of(context)->resolved_epoch = transfer_of(context)->modules_epoch;
    transfer_of(context)->resolved_count = 0;
  }
  uint64_t digest = name->is_object ? pattern_digest_object(L, context) : 0;
  context_push_writable(L, context, TABLE_RESOLVED);
  if (name->is_object) {
    lua_pushinteger(L, (lua_Integer)digest);
    lua_rawseti(L, -2, -name->serial);
  }
  lua_pushvalue(L, -2);
  lua_rawseti(L, -2, name->serial);
  lua_pop(L, 1);
}

bool name_resolve(lua_State *L, Context *context, Name *name, int failures) {
  STACK_MARK(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  bool is_known = push_resolved(L, context, name);
  bool is_found = is_known || follow_routes(L, context, name, failures);
  if (is_found && !is_known) keep_resolved(L, context, name);
  ASSERT_PUSHED(L, 1);
  return is_found;
}

/* ---- Claim ---- */

#define MOST_CLAIMS 8192
#define MOST_LATE_ROUTES 4

/* Only one state refers to the claims, so their memory may move. */
typedef struct {
  Object object;
  size_t count, capacity;
  Claim items[];
} Claims;

static void claims_clear(Object *object) {
  Claims *claims = (Claims *)object;
  for (size_t i = 0; i < claims->count; i++) object_release(claims->items[i].name);
}

static const ObjectType CLAIMS = {KIND_OPAQUE, .survives_fork = true, .clear = claims_clear};

static Claims *claims_of(const Context *context) { return (Claims *)transfer_of(context)->claims; }

/* TABLE_CLAIMED is replaced last, since a finalizer may make a claim while a table is made. */
static void forget_all(lua_State *L, Context *context) {
  context_reset(L, context, TABLE_CLAIMS);
  context_reset(L, context, TABLE_CLAIMED);
  transfer_of(context)->claims_epoch = transfer_of(context)->modules_epoch;
  object_release(transfer_of(context)->claims);
  transfer_of(context)->claims = NULL;
}

void claims_update(lua_State *L, Context *context) {
  STACK_MARK(L);
  modules_index(L, context);
  if (transfer_of(context)->claims_epoch != transfer_of(context)->modules_epoch)
    forget_all(L, context);
  ASSERT_PUSHED(L, 0);
}

Claim *claim_find(lua_State *L, const Context *context) {
  STACK_MARK(L);
  context_get(L, context, TABLE_CLAIMED, -1);
  lua_Integer number = lua_tointeger(L, -1);
  lua_pop(L, 1);
  ASSERT_PUSHED(L, 0);
  if (!number) return NULL;
  Claim *claim = &claims_of(context)->items[number - 1];
  if (!claim->module) return claim;
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  context_push(L, context, TABLE_CLAIMS);
  lua_rawgeti(L, -1, number);
  lua_rawget(L, -3);
  bool is_loaded = lua_topointer(L, -1) == claim->module;
  lua_pop(L, 3);
  ASSERT_PUSHED(L, 0);
  return is_loaded ? claim : NULL;
}

/*
 * Pushes a sorted list of the names under which the module is loaded. A module that returned
 * nothing has only its own name, which is at the index `name`.
 */
static void push_aliases(lua_State *L, const Context *context, int module, int name) {
  lua_newtable(L);
  int aliases = lua_gettop(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  for (lua_pushnil(L); lua_next(L, aliases + 1); lua_settop(L, aliases + 2)) {
    if (!lua_rawequal(L, -1, module)) continue;
    if (lua_isboolean(L, module) && !lua_rawequal(L, -2, name)) continue;
    context_get(L, context, TABLE_MEMBERS, -2);
    if (!lua_rawequal(L, -1, module)) continue;
    lua_pushvalue(L, aliases + 2);
    shape_insert_sorted(L, aliases);
  }
  lua_settop(L, aliases);
}

/* What else must be loaded for a module to be complete. */
typedef struct {
  lua_State *L;
  Context *context;
  int names, visited; /* stack indices: a sorted list, and a set of modules and of names */
  int queue;          /* a list of the modules that can be reached */
} Extensions;

static bool is_first_visit(const Extensions *extensions, int index) {
  lua_State *L = extensions->L;
  index = lua_absindex(L, index);
  lua_pushvalue(L, index);
  bool is_first = lua_rawget(L, extensions->visited) == LUA_TNIL;
  lua_copy(L, index, -1);
  lua_pushboolean(L, true);
  lua_rawset(L, extensions->visited);
  return is_first;
}

/* Pops a name. */
static void queue_extension(const Extensions *extensions) {
  if (is_first_visit(extensions, -1))
    shape_insert_sorted(extensions->L, extensions->names);
  else
    lua_pop(extensions->L, 1);
}

/* Adds the extensions of the module on top, and queues the modules in its fields. */
static void visit_module(const Extensions *extensions) {
  lua_State *L = extensions->L;
  Context *context = extensions->context;
  int module = lua_gettop(L);
  if (context_get(L, context, TABLE_EXTENSIONS, module) != LUA_TNIL) {
    for (lua_pushnil(L); lua_next(L, module + 1); queue_extension(extensions)) lua_copy(L, -2, -1);
  }
  if (!owners_is_module_sized(L, module)) return;
  for (lua_pushnil(L); lua_next(L, module); lua_pop(L, 1)) {
    if (!lua_istable(L, -1) || !owners_is_module(L, context, -1) || !is_first_visit(extensions, -1))
      continue;
    lua_pushvalue(L, -1);
    lua_rawseti(L, extensions->queue, (lua_Integer)lua_rawlen(L, extensions->queue) + 1);
  }
}

/* Pushes a sorted list of the names of what completes the module and the modules in its fields. */
static void push_extensions(lua_State *L, Context *context, int module) {
  int top = lua_gettop(L);
  Extensions extensions = {L, context, top + 1, top + 2, top + 3};
  while (lua_gettop(L) < extensions.queue) lua_newtable(L);
  is_first_visit(&extensions, module);
  lua_pushvalue(L, module);
  visit_module(&extensions);
  for (lua_Integer i = 1; i <= (lua_Integer)lua_rawlen(L, extensions.queue); i++) {
    lua_settop(L, extensions.queue);
    lua_rawgeti(L, extensions.queue, i);
    push_aliases(L, context, extensions.queue + 1, 0);
    int aliases = lua_gettop(L);
    for (lua_Integer k = 1; lua_rawlen(L, aliases) > 1 && lua_rawgeti(L, aliases, k); k++)
      queue_extension(&extensions);
    lua_settop(L, extensions.queue + 1);
    visit_module(&extensions);
  }
  lua_settop(L, extensions.names);
}

static void add_needs(luaL_Buffer *buffer, int list, NameNeed need) {
  lua_State *L = buffer->L;
  for (lua_Integer i = 1; i <= (lua_Integer)lua_rawlen(L, list); i++) {
    luaL_addchar(buffer, (char)need);
    lua_rawgeti(L, list, i);
    luaL_addvalue(buffer);
    luaL_addchar(buffer, '\0');
  }
}

static bool is_in_list(lua_State *L, int list, int name) {
  bool found = false;
  for (lua_Integer i = 1; !found && i <= (lua_Integer)lua_rawlen(L, list); i++, lua_pop(L, 1))
    found = lua_rawgeti(L, list, i) && lua_rawequal(L, -1, name);
  return found;
}

/* Replaces a module's name with what a route from it needs; with "" if it is no longer loaded. */
static void make_needs(lua_State *L, Context *context) {
  int name = lua_gettop(L);
  context_get(L, context, TABLE_MEMBERS, name);
  push_aliases(L, context, name + 1, name);
  bool is_loaded = lua_rawlen(L, name + 2) > 0;
  if (is_loaded) push_extensions(L, context, name + 1);
  bool is_loaded_as_such = is_in_list(L, name + 2, name);
  luaL_Buffer buffer;
  luaL_buffinit(L, &buffer);
  if (is_loaded_as_such) {
    luaL_addchar(&buffer, NEED_ALIAS);
    luaL_addlstring(&buffer, lua_tostring(L, name), lua_rawlen(L, name) + 1);
  }
  add_needs(&buffer, name + 2, NEED_ALIAS);
  if (is_loaded) add_needs(&buffer, name + 3, NEED_EXTENSION);
  luaL_pushresult(&buffer);
  lua_copy(L, -1, name);
  lua_settop(L, name);
}

/* With a module's name below what a route from it needed earlier. */
static bool is_still_loaded(lua_State *L, const Context *context) {
  if (lua_rawlen(L, -1) == 0) return false;
  int needs = lua_gettop(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  shape_push_field(L, -1, lua_tostring(L, needs) + 1);
  context_get(L, context, TABLE_MEMBERS, needs - 1);
  bool is_loaded = lua_rawequal(L, -1, -2);
  lua_settop(L, needs);
  return is_loaded;
}

static void push_needs(lua_State *L, Context *context, const char *module) {
  lua_pushstring(L, module);
  int name = lua_gettop(L);
  context_get(L, context, TABLE_CLAIMS, name);
  if (!is_still_loaded(L, context)) {
    lua_copy(L, name, -1);
    make_needs(L, context);
    lua_pushvalue(L, -1);
    context_set(L, context, TABLE_CLAIMS, name);
  }
  lua_replace(L, name);
}

/*
 * Pops a path, and appends its route to the string below it, unless its module is no longer loaded.
 * A C function is checked by its address, and cannot be copied, so it keeps its route even then.
 */
static void add_route(lua_State *L, Context *context, bool is_c_function) {
  size_t length;
  const char *path = lua_tolstring(L, -1, &length);
  push_needs(L, context, path);
  if (lua_rawlen(L, -1) == 0 && is_c_function) {
    lua_pushfstring(L, "%c%s%c", NEED_ALIAS, path, '\0');
    lua_replace(L, -2);
  }
  if (lua_rawlen(L, -1) == 0) {
    lua_pop(L, 2);
    return;
  }
  lua_pushlstring(L, (const char *)&length, sizeof length);
  lua_insert(L, -3);
  lua_pushlstring(L, "", 1);
  lua_insert(L, -2);
  lua_pushlstring(L, "", 1);
  lua_concat(L, 6);
}

/* Adds the paths of the fields of the module on top that hold the function and had nothing else. */
static void add_late_paths(lua_State *L, const Context *context, int function, int paths,
                           const char *name) {
  int module = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, module); lua_settop(L, module + 1)) {
    if (!lua_rawequal(L, -1, function) || lua_type(L, -2) != LUA_TSTRING) continue;
    const char *key = lua_tostring(L, -2);
    if (owners_push_original(L, context, module, BY_FIELD, key) != LUA_TNIL) continue;
    lua_pushfstring(L, "%s%c%c%s", name, '\0', BY_FIELD, key);
    shape_insert_sorted(L, paths);
  }
}

/* A host may add a binding to the globals, or to a module that has been indexed already. */
static void push_late_paths(lua_State *L, const Context *context, int function) {
  lua_newtable(L);
  int paths = lua_gettop(L);
  lua_pushglobaltable(L);
  add_late_paths(L, context, function, paths, LUA_GNAME);
  context_push_modules(L, context);
  for (lua_pushnil(L); lua_next(L, paths + 2); lua_pop(L, 1))
    if (lua_istable(L, -1) && lua_type(L, -2) == LUA_TSTRING && owners_is_module(L, context, -1))
      add_late_paths(L, context, function, paths, lua_tostring(L, -2));
  lua_settop(L, paths);
}

/* Pushes the routes to the value as one string, which is empty if there are none. */
static void push_routes(lua_State *L, Context *context, int value) {
  bool is_c_function = lua_iscfunction(L, value);
  bool is_owned = owners_has(L, context, value);
  int more = lua_gettop(L) + 1;
  if (is_owned && !owners_is_module(L, context, value))
    context_get(L, context, TABLE_DETOURS, value);
  else if (!is_owned && is_c_function)
    push_late_paths(L, context, value);
  lua_settop(L, more);
  lua_pushliteral(L, "");
  if (owners_push_path(L, context, value)) add_route(L, context, is_c_function);
  for (lua_Integer i = 1; i <= MOST_LATE_ROUTES && i <= (lua_Integer)lua_rawlen(L, more); i++) {
    lua_rawgeti(L, more, i);
    add_route(L, context, is_c_function);
  }
  lua_replace(L, more);
}

/* Makes room for one more claim, whose fields are then to be set. */
static Claim *next_claim(lua_State *L, Context *context) {
  Claims *claims = claims_of(context);
  if (!claims || claims->count == claims->capacity) {
    size_t capacity = claims ? 2 * claims->capacity : 16;
    Claims *larger = memory_resize(claims, sizeof *claims + capacity * sizeof(Claim));
    if (!larger) raise_no_memory(L);
    if (!claims) {
      object_init(&larger->object, &CLAIMS, 1);
      larger->count = 0;
    }
    larger->capacity = capacity;
    transfer_of(context)->claims = &larger->object;
    claims = larger;
  }
  return &claims->items[claims->count];
}

/* Pushes the first name under which the first route's module is loaded, and returns the module. */
static const void *push_module_name(lua_State *L, const Context *context, const char *routes) {
  size_t length;
  memcpy(&length, routes, sizeof length);
  lua_pushstring(L, routes + sizeof length + length + 2);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  lua_pushvalue(L, -2);
  lua_rawget(L, -2);
  const void *module = lua_topointer(L, -1);
  lua_pop(L, 2);
  return module;
}

/* With the routes and the pattern above the value. The tables are set with no finalizer between. */
static Claim *add_claim(lua_State *L, Context *context, int value, uint64_t digest) {
  bool is_object = lua_rawlen(L, value + 2) > 0 && pattern_is_of_object(L, context, value);
  const void *module = push_module_name(L, context, lua_tostring(L, value + 1));
  lua_Integer load_time = modules_load_time(L, context, lua_tostring(L, -1));
  context_push_writable(L, context, TABLE_CLAIMED); /* since making a table may run finalizers */
  context_push_writable(L, context, TABLE_CLAIMS);
  lua_pop(L, 2);
  Claim *claim = next_claim(L, context);
  Name *name = name_new(lua_tostring(L, value + 1), lua_rawlen(L, value + 1),
                        lua_tostring(L, value + 2), lua_rawlen(L, value + 2));
  if (!name) raise_no_memory(L);
  name->load_time = load_time;
  name->is_object = is_object;
  name->is_c_function = lua_iscfunction(L, value);
  *claim = (Claim){name, name->is_c_function ? NULL : module, digest};
  lua_Integer number = (lua_Integer)++claims_of(context)->count;
  context_push(L, context, TABLE_CLAIMS);
  lua_insert(L, -2);
  lua_rawseti(L, -2, number);
  lua_pushinteger(L, number);
  context_set(L, context, TABLE_CLAIMED, value);
  transfer_note_name(L, context, value);
  return claim;
}

static bool push_pattern(lua_State *L, Context *context, int value, uint64_t *digest) {
  if (!lua_isfunction(L, value) && owners_is_module(L, context, value)) {
    lua_pushliteral(L, "");
    return true;
  }
  lua_pushvalue(L, value);
  if (luaL_testudata(L, -1, LUA_FILEHANDLE) || !pattern_push(L, context)) return false;
  lua_insert(L, -2);
  if (pattern_is_of_object(L, context, -1)) *digest = pattern_digest_object(L, context);
  lua_pop(L, 1);
  return true;
}

Claim *claim_make(lua_State *L, Context *context) {
  int value = lua_gettop(L);
  const Claims *claims = claims_of(context);
  uint64_t digest = 0;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  if (claims && claims->count >= MOST_CLAIMS) forget_all(L, context);
  push_routes(L, context, value);
  bool has_name = lua_rawlen(L, -1) > 0 && push_pattern(L, context, value, &digest);
  Claim *claim = has_name ? add_claim(L, context, value, digest) : NULL;
  lua_settop(L, value);
  return claim;
}
