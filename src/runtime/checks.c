#include "runtime/checks.h"

#include "context/handle.h"
#include "runtime/hooks.h"
#include "transfer/decode.h"
#include "transfer/encode.h"
#include "transfer/shape.h"

#include <string.h>

typedef struct {
  Object object;
  Message *values;
} Notes;

static void notes_clear(Object *object) { message_release(((Notes *)object)->values); }

static const ObjectType NOTES = {KIND_OPAQUE, true, .clear = notes_clear};

static void push_function(lua_State *L, const Context *context, const char *name, int arguments) {
  luaL_checkstack(L, arguments + LUA_MINSTACK, "too many arguments");
  context->library->push_script(L, "checks");
  lua_getfield(L, -1, name);
  lua_replace(L, -2);
}

Object *checks_push_notes(lua_State *L, Context *context, Pool *pool, int first, int count) {
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  Notes *notes = handle_fill(L, box, object_new(&NOTES, sizeof *notes));
  push_function(L, context, "takeNotes", count);
  lua_pushinteger(L, (lua_Integer)pool->id);
  for (int i = 0; i < count; i++) lua_pushvalue(L, first + i);
  lua_call(L, count + 1, 1);
  notes->values = encode_message(L, context, lua_gettop(L), 1, &RESULT_ROOTS);
  lua_pop(L, 1);
  return &notes->object;
}

/* Only the prelude and the search settings can come after the notes. */
static const Message *find_notes(const Message *values) {
  for (size_t back = 1; back <= 3 && back <= values->object_count; back++) {
    const Object *object = values->objects[values->object_count - back];
    if (object->type == &NOTES) return ((const Notes *)object)->values;
  }
  return NULL;
}

void checks_begin(lua_State *L, Job *job, int count) {
  int first = lua_gettop(L) - count + 1;
  push_function(L, job->context, "watch", count);
  if (!decode(L, job->context, find_notes(job->task->values))) lua_pushnil(L);
  for (int i = 0; i < count; i++) lua_pushvalue(L, first + i);
  lua_call(L, count + 1, 1);
  job->checks = luaL_ref(L, LUA_REGISTRYINDEX);
}

static int finish_checks(lua_State *L) {
  const Job *job = lua_touserdata(L, 1);
  lua_rawgeti(L, LUA_REGISTRYINDEX, job->checks);
  luaL_unref(L, LUA_REGISTRYINDEX, job->checks);
  lua_call(L, 0, 0);
  return 0;
}

void checks_end(Job *job) { hooks_run(job->state, finish_checks, job); }

void checks_report(lua_State *L, Context *context, const char *place, const char *text) {
  State *state = context->job ? context->job->state : NULL;
  if (!state) return;
  Blueprint *blueprint = (Blueprint *)state->blueprint;
  uint64_t key = digest_bytes(0, place, strlen(place)) | 1;
  mutex_lock(&blueprint->places_lock, LOCK_LEAF);
  bool is_new = !map_get(&blueprint->reported_places, key);
  bool has_room = true;
  if (is_new)
    UNDER_LOCK(has_room = map_add(&blueprint->reported_places, key, 1)); /* seldom grows */
  mutex_unlock(&blueprint->places_lock);
  if (!has_room) raise_no_memory(L);
  if (is_new) hooks_report_check(state, text);
}

static int report_notices(lua_State *L) {
  Context *context = lua_touserdata(L, 1);
  context_push(L, context, TABLE_NOTICES);
  context_reset(L, context, TABLE_NOTICES);
  context->has_notices = false;
  for (lua_pushnil(L); lua_next(L, 2); lua_pop(L, 1))
    checks_report(L, context, lua_tostring(L, -2), lua_tostring(L, -1));
  return 0;
}

void checks_report_notices(State *state) { hooks_run(state, report_notices, state->context); }
