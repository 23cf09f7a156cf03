/* Times are seconds from the start of the run. A task is a light userdata. */
#include "lab/clients.h"

#include "lab/fields.h"
#include "lab/traffic.h"

#include <math.h>
#include <string.h>

#define CLIENTS_TYPE "executors.lab.clients"

static Traffic *check_clients(lua_State *L) { return luaL_checkudata(L, 1, CLIENTS_TYPE); }

/* clients:due() -> when the next step is due, or nothing */
static int clients_due(lua_State *L) {
  Nanos due = traffic_due(check_clients(L), L, 0);
  lua_pushnumber(L, nanos_to_seconds(due));
  return due != NEVER;
}

/*
 * clients:step(now) -> nothing; a task to withdraw; or a task to send, its service, number, class,
 * limiter, key or false, and priority or false
 */
static int clients_step(lua_State *L) {
  ModelTask *task;
  TrafficStep step = traffic_step(check_clients(L), L, check_nanos(L, 2), &task);
  if (step == TRAFFIC_NOTHING) return 0;
  lua_pushlightuserdata(L, task);
  if (step == TRAFFIC_WITHDRAW) return 1;
  const Marks *marks = &task->demand.marks;
  lua_pushnumber(L, nanos_to_seconds(task->demand.service));
  lua_pushinteger(L, task->demand.number);
  lua_pushinteger(L, marks->class_index + 1);
  lua_pushinteger(L, marks->limiter);
  marks->key ? lua_pushinteger(L, (lua_Integer)marks->key) : lua_pushboolean(L, false);
  isnan(marks->priority) ? lua_pushboolean(L, false) : lua_pushnumber(L, marks->priority);
  return 7;
}

/* clients:ran(task, start, end, whether in the caller) */
static int clients_ran(lua_State *L) {
  traffic_note_run(check_clients(L), lua_touserdata(L, 2), check_nanos(L, 3), check_nanos(L, 4),
                   lua_toboolean(L, 5));
  return 0;
}

/* clients:dropped(task, now, whether by an error) */
static int clients_dropped(lua_State *L) {
  traffic_note_drop(check_clients(L), L, lua_touserdata(L, 2), check_nanos(L, 3),
                    lua_toboolean(L, 4));
  return 0;
}

static int clients_result(lua_State *L) {
  traffic_push_result(check_clients(L), L);
  return 1;
}

static int clients_release(lua_State *L) {
  traffic_free(check_clients(L));
  return 0;
}

int clients_new(lua_State *L) {
  static const luaL_Reg METHODS[] = {{"due", clients_due},       {"step", clients_step},
                                     {"ran", clients_ran},       {"dropped", clients_dropped},
                                     {"result", clients_result}, {NULL, NULL}};
  Tally *tally = tally_check(L, 2);
  size_t most = (size_t)luaL_checkinteger(L, 3);
  Traffic *traffic = memset(lua_newuserdatauv(L, sizeof *traffic, 1), 0, sizeof *traffic);
  field_give_type(L, CLIENTS_TYPE, METHODS, clients_release);
  lua_pushvalue(L, 2);
  lua_setiuservalue(L, -2, 1);
  traffic_init(traffic, L, 1, tally);
  return traffic_draw_all(traffic, L, 1, most);
}
