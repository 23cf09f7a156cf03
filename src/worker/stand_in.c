#include "worker/stand_in.h"

static void note(lua_State *L, Context *context, StandIn stand_in) {
  int count = 0;
  while (count < MOST_STAND_INS && transfer_of(context)->stand_ins[count].function) count++;
  if (count == MOST_STAND_INS) luaL_error(L, "MOST_STAND_INS is too low");
  transfer_of(context)->stand_ins[count] = stand_in;
}

void stand_in_install(lua_State *L, State *state, const char *module, const Replacement *list) {
  for (; list->name; list++) {
    lua_getfield(L, -1, list->name);
    state->stock[list->stock] = lua_tocfunction(L, -1);
    lua_pop(L, 1);
    lua_pushcfunction(L, list->function);
    lua_setfield(L, -2, list->name);
    note(L, state->context, (StandIn){list->function, module, list->name});
  }
}
