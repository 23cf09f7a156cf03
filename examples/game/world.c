/* Keeps the chunks around the plane: Lua tasks make them, nearest first. */
#include "game.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* How many chunks are kept on each side of the plane: the screen, and one more. */
#define REACH_X (WIDTH / 2 / CHUNK + 1)
#define REACH_Y (HEIGHT / 2 / CHUNK + 2)
#define COLUMNS (2 * REACH_X + 1)
#define ROWS (2 * REACH_Y + 1)

/* The grid wraps around, so a chunk that comes into reach takes the slot of one that has left. */
typedef struct {
  int column, row;
  enum { EMPTY, REQUESTED, READY } state;
  executors_future *future; /* while REQUESTED */
  SDL_Surface *surface;
} Slot;

static Slot slots[COLUMNS * ROWS];
static SDL_Point nearest_first[COLUMNS * ROWS];
static executors_pool *pool;
static int generator; /* in the registry */
static WorldCounts counts;

static int wrap(int value, int size) { return (value % size + size) % size; }

static Slot *slot_for(int column, int row) {
  return &slots[wrap(row, ROWS) * COLUMNS + wrap(column, COLUMNS)];
}

static int squared_length(const SDL_Point *offset) {
  return offset->x * offset->x + offset->y * offset->y;
}

static int compare_lengths(const void *a, const void *b) {
  return squared_length(a) - squared_length(b);
}

static void load_generator(lua_State *L) {
  if (luaL_dostring(L, "return require('terrain').generate") != LUA_OK) {
    fprintf(stderr, "%s\n", lua_tostring(L, -1));
    exit(EXIT_FAILURE);
  }
  generator = luaL_ref(L, LUA_REGISTRYINDEX);
}

void world_open(lua_State *L) {
  executors_pool_options options = {.size = sizeof options,
                                    .threads = SDL_max(1, SDL_GetCPUCount() - 1),
                                    .queue = EXECUTORS_PRIORITY,
                                    .name = "terrain"};
  engine_check(executors_pool_new(L, &options, &pool));
  load_generator(L);
  for (int i = 0; i < COLUMNS * ROWS; i++) {
    nearest_first[i] = (SDL_Point){i % COLUMNS - REACH_X, i / COLUMNS - REACH_Y};
    slots[i].surface = SDL_CreateRGBSurfaceWithFormat(0, CHUNK, CHUNK, 32, SDL_PIXELFORMAT_RGB888);
    if (!slots[i].surface) exit(EXIT_FAILURE);
  }
  qsort(nearest_first, SDL_arraysize(nearest_first), sizeof *nearest_first, compare_lengths);
}

static void clear(Slot *slot) {
  if (slot->future) counts.cancelled += executors_cancel(slot->future, true);
  executors_future_release(slot->future);
  slot->future = NULL;
  slot->state = EMPTY;
}

/* Runs inside executors_poll, also for a chunk that has lost its slot. */
static void receive(lua_State *L, executors_future *future, void *arg) {
  Slot *slot = arg;
  size_t length = 0;
  if (slot->future != future) return;
  bool succeeded = executors_get(L, future, 0, NULL) == EXECUTORS_OK;
  const void *pixels = succeeded ? executors_to_buffer(L, -1, NULL, &length) : NULL;
  if (pixels && length == (size_t)CHUNK * CHUNK) {
    memcpy(slot->surface->pixels, pixels, length * sizeof(Uint32));
    counts.made++;
  } else {
    fprintf(stderr, "no chunk: %s\n", succeeded ? "not a full buffer" : executors_last_error());
    counts.failed++;
  }
  clear(slot);
  slot->state = READY;
}

static void request(lua_State *L, Slot *slot, int column, int row, int distance) {
  executors_task_options options = {.size = sizeof options, .priority = distance};
  lua_rawgeti(L, LUA_REGISTRYINDEX, generator);
  lua_pushinteger(L, column);
  lua_pushinteger(L, row);
  lua_pushinteger(L, CHUNK);
  engine_check(executors_submit_lua(L, pool, 3, &options, &slot->future));
  engine_check(executors_on_complete(L, slot->future, receive, slot));
  slot->column = column;
  slot->row = row;
  slot->state = REQUESTED;
}

void world_update(lua_State *L, const Plane *plane, double deadline) {
  for (int i = 0; i < COLUMNS * ROWS; i++) {
    int column = (int)floor(plane->x / CHUNK) + nearest_first[i].x;
    int row = (int)floor(plane->y / CHUNK) + nearest_first[i].y;
    Slot *slot = slot_for(column, row);
    if (slot->column != column || slot->row != row) clear(slot);
    if (slot->state == EMPTY && engine_now() < deadline)
      request(L, slot, column, row, squared_length(&nearest_first[i]));
  }
}

SDL_Surface *world_chunk(int column, int row) {
  const Slot *slot = slot_for(column, row);
  return slot->state == READY && slot->column == column && slot->row == row ? slot->surface : NULL;
}

WorldCounts world_counts(void) { return counts; }

void world_close(void) {
  engine_check(executors_shutdown_now(pool));
  executors_pool_release(pool);
  for (int i = 0; i < COLUMNS * ROWS; i++) {
    clear(&slots[i]);
    SDL_FreeSurface(slots[i].surface);
  }
}
