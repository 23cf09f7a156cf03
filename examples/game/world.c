/*
 * Keeps the chunks around the plane, and makes them nearest first. Each is a graph of three tasks:
 * a Lua task paints it, a C task measures its land, and a task for the host puts it on the map.
 */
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

/* A chunk in the making. A cancelled task may still be running, so the last user frees it. */
typedef struct {
  SDL_atomic_t users;
  struct Slot *slot;
  Uint32 pixels[CHUNK * CHUNK];
  int land;
} Chunk;

/* The grid wraps around, so a chunk that comes into reach takes the slot of one that has left. */
typedef struct Slot {
  int column, row;
  enum { EMPTY, REQUESTED, READY } state;
  SDL_Surface *surface;
  /* While REQUESTED. */
  Chunk *chunk;
  executors_loan *loan; /* of the chunk's pixels, to Lua */
  executors_group *tasks;
  executors_future *painted;
} Slot;

static Slot slots[COLUMNS * ROWS];
static SDL_Point nearest_first[COLUMNS * ROWS];
static int painter; /* in the registry */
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

static void load_painter(lua_State *L) {
  if (luaL_dostring(L, "return require('terrain').paint") != LUA_OK) {
    fprintf(stderr, "%s\n", lua_tostring(L, -1));
    exit(EXIT_FAILURE);
  }
  painter = luaL_ref(L, LUA_REGISTRYINDEX);
}

void world_open(lua_State *L) {
  load_painter(L);
  for (int i = 0; i < COLUMNS * ROWS; i++) {
    nearest_first[i] = (SDL_Point){i % COLUMNS - REACH_X, i / COLUMNS - REACH_Y};
    slots[i].surface = SDL_CreateRGBSurfaceWithFormat(0, CHUNK, CHUNK, 32, SDL_PIXELFORMAT_RGB888);
    if (!slots[i].surface) exit(EXIT_FAILURE);
  }
  qsort(nearest_first, SDL_arraysize(nearest_first), sizeof *nearest_first, compare_lengths);
}

static void release_chunk(void *chunk) {
  if (SDL_AtomicDecRef(&((Chunk *)chunk)->users)) free(chunk);
}

static void forget_request(Slot *slot) {
  executors_take_back(slot->loan);
  executors_group_release(slot->tasks);
  executors_future_release(slot->painted);
  release_chunk(slot->chunk);
}

static void clear(Slot *slot) {
  if (slot->state == REQUESTED) {
    engine_check(executors_group_cancel(slot->tasks, true, NULL));
    forget_request(slot);
    counts.cancelled++;
  }
  slot->state = EMPTY;
}

/* The sea is bluer than it is green. */
static int measure_land(void *arg) {
  Chunk *chunk = arg;
  for (int i = 0; i < CHUNK * CHUNK; i++)
    chunk->land += (chunk->pixels[i] & 0xFF) < (chunk->pixels[i] >> 8 & 0xFF);
  return 0;
}

/* Runs inside executors_poll, unless the chunk has lost its slot and so has been cancelled. */
static int put_on_map(lua_State *L, void *arg) {
  const Chunk *chunk = arg;
  Slot *slot = chunk->slot;
  (void)L;
  if (executors_future_status(slot->painted) == EXECUTORS_OK) {
    memcpy(slot->surface->pixels, chunk->pixels, sizeof chunk->pixels);
    counts.land += chunk->land;
    counts.made++;
  } else {
    fprintf(stderr, "no chunk: %s\n", executors_last_error());
    counts.failed++;
  }
  forget_request(slot);
  slot->state = READY;
  return 0;
}

static void request(lua_State *L, Slot *slot, int distance) {
  executors_task_options options = {.size = sizeof options, .priority = distance};
  executors_future *measured;
  Chunk *chunk = slot->chunk = calloc(1, sizeof *chunk);
  if (!chunk) exit(EXIT_FAILURE);
  chunk->slot = slot;
  SDL_AtomicSet(&chunk->users, 3); /* the slot, and the two tasks in C */
  engine_check(executors_group_new(engine_pool(), NULL, &slot->tasks));
  options.group = slot->tasks;

  lua_rawgeti(L, LUA_REGISTRYINDEX, painter);
  lua_pushinteger(L, slot->column);
  lua_pushinteger(L, slot->row);
  lua_pushinteger(L, CHUNK);
  engine_check(executors_lend_buffer(L, EXECUTORS_I32, chunk->pixels, SDL_arraysize(chunk->pixels),
                                     &slot->loan));
  engine_check(executors_submit_lua(L, engine_pool(), 4, &options, &slot->painted));

  options.priority = 0;
  options.release = release_chunk;
  options.after = &slot->painted;
  options.after_count = 1;
  engine_check(executors_submit(engine_pool(), measure_land, chunk, &options, &measured));

  options.after = &measured;
  options.even_after_failure = true;
  engine_check(executors_submit_to_host(engine_pool(), put_on_map, chunk, &options, NULL));
  executors_future_release(measured);
  slot->state = REQUESTED;
}

void world_update(lua_State *L, const Plane *plane, int most, double deadline) {
  for (int i = 0; i < COLUMNS * ROWS; i++) {
    int column = (int)floor(plane->x / CHUNK) + nearest_first[i].x;
    int row = (int)floor(plane->y / CHUNK) + nearest_first[i].y;
    int distance = 1 + squared_length(&nearest_first[i]);
    Slot *slot = slot_for(column, row);
    if (slot->column != column || slot->row != row) clear(slot);
    slot->column = column;
    slot->row = row;
    if (slot->state == REQUESTED) executors_set_priority(slot->painted, distance);
    if (slot->state == EMPTY && engine_now() < deadline && most-- > 0) request(L, slot, distance);
  }
}

SDL_Surface *world_chunk(int column, int row) {
  const Slot *slot = slot_for(column, row);
  return slot->state == READY && slot->column == column && slot->row == row ? slot->surface : NULL;
}

WorldCounts world_counts(void) { return counts; }

void world_close(void) {
  for (int i = 0; i < COLUMNS * ROWS; i++) {
    clear(&slots[i]);
    SDL_FreeSurface(slots[i].surface);
  }
}
