#include "runtime/crowding.h"

/* A measure needs a full collection, so this part of the room is allocated between any two. */
#define MEASURES_PER_ROOM 8

static size_t room_of(const State *state) {
  size_t limit = state->blueprint->memory_limit;
  return limit > state->crowding.floor ? limit - state->crowding.floor : 0;
}

static void measure(State *state) {
  Crowding *crowding = &state->crowding;
  lua_gc(state->L, LUA_GCCOLLECT);
  size_t live = state->memory.used;
  if (live < crowding->floor) crowding->floor = live;
  size_t fitting = room_of(state) / 2 / ((live - crowding->floor) / state->jobs + 1);
  crowding->capacity = fitting > 1 ? fitting : 1;
  crowding->next_measure = live + room_of(state) / MEASURES_PER_ROOM;
}

size_t crowding_capacity(State *state) {
  Crowding *crowding = &state->crowding;
  if (!state->blueprint->memory_limit) return SIZE_MAX;
  if (state->memory.used <= crowding->floor + room_of(state) / MEASURES_PER_ROOM)
    *crowding = (Crowding){crowding->floor, 0, SIZE_MAX};
  else if (state->memory.used > crowding->next_measure)
    measure(state);
  return crowding->capacity;
}
