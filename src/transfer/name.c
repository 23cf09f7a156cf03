/* TABLE_RESOLVED keeps the value for a name's serial, and under its negation an object's digest. */
#include "transfer/name.h"

#include "transfer/modules.h"
#include "transfer/owners.h"
#include "transfer/pattern.h"

#include <string.h>

#define MOST_RESOLVED 8192

typedef struct {
  const char *path, *needs, *end;
  size_t length;
} NameRoute;

static const ObjectType NAME = {KIND_OPAQUE, true, .clear = NULL};

Name *name_new(const char *routes, size_t routes_size, const char *pattern, size_t pattern_size) {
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
  if (context->has_new_modules || context->resolved_epoch != context->modules_epoch) return false;
  context_push(L, context, TABLE_RESOLVED);
  bool found = lua_rawgeti(L, -1, name->serial) != LUA_TNIL && is_still_right(L, context, name);
  lua_copy(L, -1, -2);
  lua_pop(L, 2 - found);
  return found;
}

static void keep_resolved(lua_State *L, Context *context, const Name *name) {
  if (context->resolved_epoch != context->modules_epoch ||
      ++context->resolved_count > MOST_RESOLVED) {
    context_reset(L, context, TABLE_RESOLVED);
    context->resolved_epoch = context->modules_epoch;
    context->resolved_count = 0;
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
